"""What a tool call and a checkpoint cost, beside plain bash and `git status` in the same run.

python benchmarks/tools.py
"""

import itertools
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from fanfold.agent.tools.files import Files
from fanfold.agent.tools.shell import Shell
from fanfold.sandbox.checkpoints import Checkpoints
from fanfold.sandbox.confinement import Sandbox


def median(action, times):
    def once():
        began = time.perf_counter()
        action()
        return (time.perf_counter() - began) * 1000

    return f"{statistics.median(once() for _ in range(times)):.1f} ms"


def calls(folder):
    with Sandbox(folder) as sandbox:
        shell, files = Shell(sandbox), Files(sandbox)
        print("confined:", sandbox.confined)
        print("first bash call:", median(lambda: shell.bash("true"), 1))
        print("bash:", median(lambda: shell.bash("true"), 200))
        print("plain bash -c:", median(lambda: subprocess.run(["bash", "-c", "true"]), 200))
        print("write:", median(lambda: files.write("a/b/file", "text\n" * 400), 200))
        print("read:", median(lambda: files.read("a/b/file"), 200))


def checkpoints(scratch, count):
    folder, steps = scratch / str(count), itertools.count()
    for number in range(count):
        (folder / str(number // 20)).mkdir(parents=True, exist_ok=True)
        (folder / str(number // 20) / str(number)).write_text(f"{number:07}\n" * 500)

    def git(*arguments):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)

    def step(change=False):
        if change:
            (folder / "0/0").write_text(str(time.time()))
        history.record(next(steps))

    time.sleep(1.1)  # Or git distrusts the times of the files, and reads them all.
    git("init")
    git("add", ".")
    with closing(Checkpoints(scratch / f"kept/{count}.db", folder)) as history:
        print(
            f"{count} files: first {median(step, 1)}, unchanged {median(step, 20)},",
            f"one changed {median(lambda: step(True), 20)},",
            f"git status {median(lambda: git('status', '--porcelain'), 20)}",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        calls(Path(scratch))
        for count in (100, 1000, 10_000):
            checkpoints(Path(scratch), count)
