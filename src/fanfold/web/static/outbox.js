// Posts that the server has not confirmed yet. Each is kept in the browser until it has, and is
// sent again under the same key, so neither a reload nor a retry can lose or repeat it.

import { ask, isPassing, useEffect, useRef, useState } from "./ui.js";

const RETRY_MS = 1500;
const TIMEOUT_MS = 8000;

// `crypto.randomUUID` is missing from pages that are served without TLS.
const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function useOutbox(api) {
  const prefix = `outbox:${api}:`;
  const stored = () =>
    Object.keys(localStorage)
      .filter((name) => name.startsWith(prefix))
      .map((name) => JSON.parse(localStorage.getItem(name)))
      .filter(Boolean)
      .sort((a, b) => a.order - b.order);
  const [posts, setPosts] = useState(stored);
  const sending = useRef(false);

  function save(post) {
    localStorage.setItem(prefix + post.key, JSON.stringify(post));
    setPosts(stored());
  }

  function drop(post) {
    localStorage.removeItem(prefix + post.key);
    setPosts(stored());
  }

  /** One at a time, so that they arrive in order. */
  async function flush() {
    if (sending.current) return;
    sending.current = true;
    for (let post; (post = stored().find(({ refusal }) => !refusal));) {
      const { key, name, text } = post;
      try {
        await ask(`${api}/messages`, "POST", { key, name, text }, TIMEOUT_MS);
        drop(post);
      } catch (error) {
        const isSettled = !localStorage.getItem(prefix + key); // By another tab.
        if (error.id || isSettled)
          drop(post); // With an id, only its reply was refused.
        else if (!isPassing(error) && !error.lifts) save({ ...post, refusal: error });
        else {
          save({ ...post, delayed: true });
          await new Promise((resume) => setTimeout(resume, RETRY_MS));
        }
      }
    }
    sending.current = false;
  }

  useEffect(() => {
    flush();
    const changed = ({ key }) => key?.startsWith(prefix) && setPosts(stored());
    const timer = setInterval(flush, TIMEOUT_MS); // For what a tab that was closed left behind.
    addEventListener("storage", changed);
    return () => {
      clearInterval(timer);
      removeEventListener("storage", changed);
    };
  }, [api]);

  /** `after` is the newest message that the page had when this was written. */
  function add(name, text, after) {
    const order = Math.max(Date.now(), ...stored().map((post) => post.order + 1));
    save({ key: newKey(), name, text, after, order });
    flush();
  }
  return { posts, add, drop };
}
