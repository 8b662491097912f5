// What is open lives in the address, so that it can be shared, and Back closes it.

import { useEffect, useState } from "./ui.js";

export const pathOf = (kind, name) => `/${kind}/${encodeURIComponent(name)}`;

/** A click that should stay in the page, and is not meant to open a new tab. */
export const plainClick = (act) => (event) => {
  if (event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  act();
};

const SHEETS = ["reply", "summary"];

function read() {
  const given = new URLSearchParams(location.search);
  return Object.fromEntries([...given].map(([name, id]) => [name, /^\d{1,9}$/.test(id) ? +id : 0]));
}

export function useAddress() {
  const [address, setAddress] = useState(read);
  useEffect(() => addEventListener("popstate", () => setAddress(read())), []);

  function go(method, state, changes) {
    const kept = Object.entries({ ...read(), ...changes }).filter(([, id]) => id);
    history[method](
      { ...state, searches: history.state?.searches },
      "",
      location.pathname + (kept.length ? `?${new URLSearchParams(kept)}` : ""),
    );
    setAddress(read());
  }

  return {
    ...address,
    set: (changes) => go("replaceState", history.state, changes),
    open: (sheet, id) => go("pushState", { sheet }, { [sheet]: id }),
    /** Undo the step that opened it, or Back would open it again. */
    close(sheet) {
      if (history.state?.sheet === sheet) history.back();
      else if (read()[sheet]) go("replaceState", null, { [sheet]: 0 });
    },
    showMessage(message) {
      go("replaceState", null, { message, ...Object.fromEntries(SHEETS.map((name) => [name, 0])) });
    },
  };
}

/** Text that is there again after Back or a reload. It may be a secret, so it is in no address. */
export function useRemembered(name) {
  const [text, setText] = useState(history.state?.searches?.[name] ?? "");
  function remember(typed) {
    const searches = { ...history.state?.searches, [name]: typed };
    history.replaceState({ ...history.state, searches }, "");
    setText(typed);
  }
  return [text, remember];
}
