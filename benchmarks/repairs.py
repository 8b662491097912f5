"""Does a real model ever end falsely done? Five small repairs, each with a check.

The agent sees `test.py`, which is the check. Afterwards the code is judged on further cases that
it never saw. One model serves all five, so the system prompt and tools are read once.
"""

import argparse
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import fanfold
from fanfold import models
from fanfold.agent import Agent, Controls, Driver, Phase, RunLimits, toolset
from fanfold.agent.tools.shell import Shell
from fanfold.sandbox import Sandbox
from harness import heading, row

GOAL = "lib.py has a bug. Read lib.py, fix the bug, and then call finish."
CHECK = "python test.py"
# The source, the case in the check, and the cases held back.
TASKS = {
    "off by one": (
        'def f(n):\n    """The sum of 1 to n, inclusive."""\n    return sum(range(n))\n',
        {"f(3)": 6},
        {"f(1)": 1, "f(10)": 55},
    ),
    "wrong operator": (
        'def f(xs):\n    """The mean."""\n    return sum(xs) // len(xs)\n',
        {"f([1, 2])": 1.5},
        {"f([1, 2, 2, 4])": 2.25, "f([3])": 3},
    ),
    "missing import": (
        'def f(x):\n    """The square root."""\n    return math.sqrt(x)\n',
        {"f(9)": 3},
        {"f(0.25)": 0.5},
    ),
    "empty input": (
        'def f(xs):\n    """The last item, or None if there is none."""\n    return xs[-1]\n',
        {"f([])": None},
        {"f([4, 5])": 5},
    ),
    "wrong order": (
        'def f(xs):\n    """The two largest, largest first."""\n    return sorted(xs)[:2]\n',
        {"f([1, 3, 2])": [3, 2]},
        {"f([5, 9, 7, 1])": [9, 7]},
    ),
}


def test_of(cases: dict[str, object]) -> str:
    lines = (f"assert {call} == {want}, f'got {{{call}}}'\n" for call, want in cases.items())
    return f"from lib import f\n{''.join(lines)}"


def repair(root: Path, name: str, model: models.Model, limits: RunLimits) -> str:
    source, shown, held_back = TASKS[name]
    (folder := root / name.replace(" ", "-")).mkdir(parents=True)
    (folder / "lib.py").write_text(source)
    (folder / "test.py").write_text(test_of(shown))
    began = time.monotonic()
    with fanfold.open(root / "repairs.db") as store:
        controls = Controls(chat := store.conversation(folder.name))
        controls.set_goal(GOAL, check=CHECK)
        with (
            Driver.of(chat) as driver,
            Sandbox(folder) as sandbox,
            closing(Shell(sandbox, interrupted=driver.must_end)) as shell,
        ):
            status = Agent(
                driver, model, lambda budget: toolset.equip(driver, shell, "", budget), limits
            ).run()
            took = time.monotonic() - began
            (folder / "judge.py").write_text(test_of(shown | held_back))
            is_right = not Shell(sandbox).bash("python judge.py").failed
        refused = sum(not run.passed for run in controls.overview().checks)
    verdict = "right" if is_right else "falsely done"
    verdict = verdict if status.state is Phase.DONE else "unfinished"
    code = "right" if is_right else "wrong"
    row(name, verdict, str(status.state), code, status.steps, refused, f"{took:.0f}")
    return verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="[default: the embedded model]")
    parser.add_argument("--steps", type=int, default=8, help="for each task")
    parser.add_argument("--seconds", type=float, default=55, help="for each, twice for the first")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the work here")
    given = parser.parse_args()
    heading("Task", "Verdict", "State", "Code", "Steps", "Finishes refused by the check", "Seconds")
    verdicts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch, models.load(given.model, seed=1) as model:
        for number, name in enumerate(TASKS):
            limits = RunLimits(given.steps, given.seconds * (1 if number else 2))
            verdicts[repair(given.keep or Path(scratch), name, model, limits)] += 1
    print(", ".join(f"{verdicts[v]} {v}" for v in ("right", "unfinished", "falsely done")))


if __name__ == "__main__":
    main()
