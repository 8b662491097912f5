"""The agent with a real model. Further options go to `fanfold agent`.

trail         follows ten notes, each naming the next, in a window that holds about three
checkerboard  has 15 minutes on the 6502 example, and is asked a question over a real ngircd
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

import fanfold

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests"))

PLACES = "start attic cellar garden library kitchen stable tower chapel harbour".split()  # noqa: SIM905
CODE = "7341"
TRAIL_GOAL = (
    "Read start.txt. Each note names the next file to read. "
    "The last note gives a code: write that code to answer.txt, and then call finish."
)
QUESTION, ASKED_AFTER = "what is going on?", 8 * 60


def agent(root: Path, goal: str, *options: str) -> list[str]:
    where = ["--db", str(root / "store.db"), "--dir", str(root / "work")]
    return [sys.executable, "-m", "fanfold", "agent", "run", "--goal", goal, *where, *options]


def trail(root: Path, options: list[str]) -> None:
    (root / "work").mkdir(parents=True)
    for number, place in enumerate(PLACES, 1):
        shelves = "".join(
            f"Shelf {n} in the {place} holds {n * number + 3} jars.\n" for n in range(7)
        )
        onward = f"Next, read {PLACES[number]}.txt." if PLACES[number:] else f"The code is {CODE}."
        (root / "work" / f"{place}.txt").write_text(f"{shelves}{onward}\n")
    settings = ["--layout", "fill", "--budget", "1500", "--max-steps", "20"]
    subprocess.run(agent(root, TRAIL_GOAL, *settings, *options), stdin=subprocess.DEVNULL)
    answer = root / "work" / "answer.txt"
    print(f"Wanted {CODE}, and answer.txt holds {answer.exists() and answer.read_text()!r}")


def checkerboard(root: Path, options: list[str]) -> None:
    from support.irc_servers import ngircd, person

    example = ROOT / "examples" / "checkerboard"
    shutil.copytree(example / "work", root / "work")
    with ngircd() as server:
        ann = person(server, "ann", "#work")
        settings = ["--layout", "steady", "--budget", "2048", "--max-minutes", "15", "--no-wait"]
        settings += ["--irc", f"irc://127.0.0.1:{server.port}/#work"]
        settings += ["--irc-owner", "ann!*@127.0.0.1"]
        command = agent(root, (example / "goal.txt").read_text().strip(), *settings, *options)
        process, began = subprocess.Popen(command, stdin=subprocess.DEVNULL), time.monotonic()
        try:
            process.wait(ASKED_AFTER)
        except subprocess.TimeoutExpired:
            ann.send(f"PRIVMSG #work :fanfold: {QUESTION}")
            print(f"At {ASKED_AFTER} s, asked: {QUESTION}", flush=True)
            process.wait()
        for at, line in zip(ann.times, ann.lines, strict=False):
            if line.startswith(b":fanfold"):
                print(f"{at - began:4.0f} s  {line.decode().strip()}")
    subprocess.run([sys.executable, "score.py"], cwd=root / "work")


def report(root: Path) -> None:
    with fanfold.open(root / "store.db") as store:
        chat = store.conversation("run")
        folds = sum(bool(change.folded) for change in chat.changes())
        replies = [change.appended[0] for change in chat.changes() if change.action == "reply"]
        usages = [chat.receipt(reply).usage for reply in replies]
    sent, cached = ([u[key] or 0 for u in usages] for key in ("prompt_tokens", "cached_tokens"))
    print(f"{len(replies)} steps and {folds} folds. The largest prompt took {max(sent)} tokens.")
    print(f"The server had cached {sum(cached):,} of {sum(sent):,}: {sum(cached) / sum(sent):.0%}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=["trail", "checkerboard"])
    parser.add_argument("folder", type=Path, help="a new one, for the store and the work")
    given, options = parser.parse_known_args()
    {"trail": trail, "checkerboard": checkerboard}[given.task](given.folder, options)
    report(given.folder)


if __name__ == "__main__":
    main()
