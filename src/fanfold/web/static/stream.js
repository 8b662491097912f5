// A conversation's event stream, resumed after any failure.
//
// A browser opens only six HTTP/1.1 connections to a server, across all its tabs. So a hidden tab
// holds none, the three newest visible tabs stream, and any others poll.

const STREAMS = 3;
const TICK_MS = 1000;
const CLAIM_MS = 4000;
const SILENT_MS = 25000; // The server pings every ten seconds.
const CLAIM = "stream:";

/** Renews this tab's claim, and says whether it is among those that may stay connected. */
function mayStream(own) {
  const now = Date.now();
  localStorage.setItem(own, now);
  const claims = Object.keys(localStorage).filter((key) => key.startsWith(CLAIM));
  const lapsed = claims.filter((key) => Math.abs(now - localStorage.getItem(key)) > CLAIM_MS);
  lapsed.forEach((key) => localStorage.removeItem(key));
  return claims.filter((key) => key > own && !lapsed.includes(key)).length < STREAMS;
}

/** `address` gives the URL to resume from. Returns a function that stops following. */
export function subscribe({ address, onEvent, onFailure }) {
  const own = `${CLAIM}${Date.now()}.${Math.random()}`;
  let source, heard, caughtUp;

  function close() {
    source?.close();
    source = null;
  }

  function fail() {
    close(); // A browser gives up by itself once a gateway answers with an error.
    onFailure();
  }

  function open() {
    source = new EventSource(address());
    source.onerror = fail;
    [heard, caughtUp] = [Date.now(), false];
    for (const name of ["commit", "window", "status", "ping"]) {
      source.addEventListener(name, ({ data }) => {
        heard = Date.now();
        if (name !== "ping") onEvent(name, JSON.parse(data));
        if (name === "status" && !caughtUp) {
          caughtUp = true; // The status ends the first batch.
          if (!mayStream(own)) close();
        }
      });
    }
  }

  function release() {
    close();
    localStorage.removeItem(own);
  }

  function tick() {
    if (document.hidden) return release();
    const streams = mayStream(own);
    if (!source) open();
    else if (Date.now() - heard > SILENT_MS) fail();
    else if (caughtUp && !streams) close();
  }

  const timer = setInterval(tick, TICK_MS);
  document.addEventListener("visibilitychange", tick);
  addEventListener("pagehide", release);
  tick();
  return () => {
    clearInterval(timer);
    document.removeEventListener("visibilitychange", tick);
    removeEventListener("pagehide", release);
    release();
  };
}
