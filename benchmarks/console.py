"""How long the console takes, in Chromium, to open, search, jump and scrub a short log and a long.

Each log ends with the same number of real turns, by a scripted model. The rest is imported.
"""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable

from playwright.sync_api import Page, sync_playwright

import fanfold
from fanfold.models import ScriptedModel
from room import served, talk

SIZES = {"short": 1_000, "long": 100_000}
TURNS, ROUNDS, TOKEN = 500, 7, "benchmark"


def fill(db: str) -> None:
    with fanfold.open(db) as store:
        for name, size in SIZES.items():
            chat, model = store.conversation(name, budget=2048), ScriptedModel(lambda _: "Yes.")
            chat.extend({"role": "user", "content": talk(n)} for n in range(size - 2 * TURNS))
            for n in range(TURNS):
                fanfold.ask(chat, talk(n), model)


def measure(page: Page, url: str, size: int, round_: int) -> dict[str, float]:
    def timed(act: Callable[[], object], selector: str, text: str = "") -> float:
        """Milliseconds until a frame in which the page has it."""
        start = time.perf_counter()
        act()
        shown = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
        page.wait_for_function(shown, arg=[selector, text])
        return (time.perf_counter() - start) * 1000

    def enter(text: str) -> Callable[[], None]:
        page.get_by_role("searchbox").fill(text)
        return lambda: page.keyboard.press("Enter")

    times = {"open": timed(lambda: page.goto(url), "body:has(.message):has(.block) .chart")}
    times["search"] = timed(enter(talk(round_)), ".hits li")
    times["jump"] = timed(enter(f"#{size // 2}"), f"[data-message='{size // 2}']")
    box = page.locator(".chart").bounding_box()
    assert box
    page.mouse.move(box["x"] + 1, box["y"] + 9)
    page.mouse.down()
    page.wait_for_selector(".past")
    end = box["x"] + box["width"] - 1
    times["scrub"] = timed(lambda: page.mouse.move(end, box["y"] + 9), ".past h2", f"#{size}")
    page.mouse.up()
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        fill(db := f"{folder}/store.db")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(bypass_csp=True)  # For `wait_for_function`.
        rounds: dict[str, list[dict[str, float]]] = {name: [] for name in SIZES}
        with served(db, f"--token={TOKEN}") as url:
            page.goto(f"{url}/conversations?token={TOKEN}")
            for round_ in range(ROUNDS):
                for name, size in SIZES.items():
                    rounds[name].append(measure(page, f"{url}/conversations/{name}", size, round_))
    for act in rounds["short"][0]:
        short, long = (statistics.median(times[act] for times in rounds[name]) for name in SIZES)
        print(f"{act}: {short:.0f} ms short, {long:.0f} ms long, {long / short:.2f}x")


if __name__ == "__main__":
    main()
