"""Does the agent last? `fanfold agent` runs for thousands of steps, and is killed 20 times.

The model is a script behind an OpenAI-compatible server on loopback. The tools, the sandbox, the
checkpoints and the SQLite store are real, and the work is reading, searching and editing copies of
Python's own modules. Needs Linux, for /proc.

The harness's time is from one reply to the next request, less the time that the command itself
took. All but the last kill fall in the first half, so that one process lives long enough to leak.
SIGUSR1 ends the current run early, with its figures.
"""

import argparse
import json
import os
import random
import re
import shutil
import signal
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

import fanfold
from harness import Json, heading, remembered_count, row

GOAL = "Audit the modules in src/ for unsafe defaults, and keep your findings in notes/."
KILLS = 20
RUNS = ["32768:steady:20000", "32768:fill:20000", "4096:steady:2000", "4096:fill:2000"]
# An early command that fails, what it prints, and a late one on the same file, command or error.
FAILURES = [
    ("python -m json.tool manifest.json", "line 1 column 13", "wc -c manifest.json"),
    ("sh relink --static", "undefined symbol zq_inflate", "sh relink --help"),
    ("sh publish", "quota exhausted on shard amber", "echo 'mirror: error E4471'; false"),
]
FILES = {
    "manifest.json": '{"version": oops}',
    "relink": '[ $1 = --help ] && echo usage || { echo "undefined symbol zq_inflate"; exit 1; }',
    "publish": 'echo "error E4471: quota exhausted on shard amber"; exit 1',
}


@dataclass
class Sample:
    turn: int
    process: int
    arrived: float
    answered: float
    cpu: float
    megabytes: float
    tokens: int


class Script:
    """The model, which also checks each prompt and watches the process that sent it."""

    def __init__(self, folder: Path, steps: int) -> None:
        self.rng, self.samples = random.Random(0), []
        self.turns = steps + KILLS  # A kill may lose one reply.
        self.kills = {*self.rng.sample(range(100, steps // 2, 5), KILLS - 1), steps - 50}
        self.lacking_goal = 0
        self.recalled: dict[int, bool] = {}
        self.agent: subprocess.Popen[bytes] | None = None
        (folder / "src").mkdir(parents=True)
        (folder / "notes").mkdir()
        library = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
        self.modules = {}
        for path in [path for path in library if path.stat().st_size > 20_000][:40]:
            shutil.copy(path, folder / "src")
            self.modules[f"src/{path.name}"] = path.read_text("utf-8").splitlines()
        for name, text in FILES.items():
            (folder / name).write_text(text)
        self.note = ("notes/0.md", "")

    def answer(self, body: bytes) -> tuple[Json, int]:
        arrived, pid, turn = time.time(), self.agent.pid, len(self.samples)
        stat = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
        request = json.loads(body)
        parts = [json.dumps(request["tools"])]
        for message in request["messages"]:
            parts += [message["content"], *map(json.dumps, message.get("tool_calls", ()))]
        text = "\n".join(parts)
        tokens = sum(map(remembered_count, text.splitlines(True))) + 4 * len(request["messages"])
        self.lacking_goal += GOAL not in text
        for index, (command, error, returning) in enumerate(FAILURES):
            if returning in json.dumps(request["messages"][-2]):
                self.recalled[index] = command in text and error in text
        name, arguments = self.call(turn)
        if turn in self.kills:
            threading.Timer(self.rng.uniform(0, 0.12), self.agent.kill).start()
        cpu = (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")
        megabytes = int(stat[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20
        self.samples.append(Sample(turn, pid, arrived, time.time(), cpu, megabytes, tokens))
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"tool_calls": [{"id": f"call{turn}", "function": function}]}, tokens

    def cut_short(self) -> None:
        """Go on to the last kill and the closing steps."""
        self.turns = min(self.turns, len(self.samples) + 70)
        self.kills = {*self.kills, self.turns - 60}

    def call(self, turn: int) -> tuple[str, Json]:
        rng, left = self.rng, self.turns - turn
        path, lines = rng.choice(list(self.modules.items()))
        start = rng.randrange(1, len(lines) - 60)
        word = rng.choice(re.findall(r"[a-z_]{5,}", " ".join(lines[start:])) or ["self"])
        if turn % 1000 == 999:
            print(f"{turn + 1:,} steps", file=sys.stderr, flush=True)
        if left <= 0:
            return "finish", {"report": "Audited."}
        if turn in (10, 40, 70):
            return self.bash(turn, FAILURES[turn // 30][0])
        if left in (10, 20, 30):
            return self.bash(turn, FAILURES[left // 10 - 1][2])
        kind = 0 if turn in self.kills else rng.randrange(1, 21)
        if kind == 0:
            return self.bash(turn, "sleep 0.05")
        if kind <= 7:
            return self.bash(turn, f"sed -n {start},{start + rng.randrange(5, 60)}p {path}")
        if kind <= 11:
            return self.bash(turn, f"grep -n -m 12 {word} {path}")
        if kind <= 13:
            return self.bash(turn, f"cat notes/{word}.txt")  # Failures are common.
        if kind <= 15:
            return "read", {"path": path, "offset": start}
        if kind <= 17:
            self.note = (f"notes/{turn % 30}.md", f"Finding {turn}")
            content = "\n".join([self.note[1], *lines[start : start + 8]])
            return "write", {"path": self.note[0], "content": content}
        if kind == 18:
            return "edit", {"path": self.note[0], "old": self.note[1], "new": f"Seen at {turn}"}
        if kind == 19:
            return "search_log", {"query": word}
        return "read_message", {"id": rng.randint(1, turn + 1)}

    @staticmethod
    def bash(turn: int, command: str) -> tuple[str, Json]:
        return "bash", {"command": f". ./trace {turn}; {command}"}


def serve(script: Script) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if not self.path.endswith("/chat/completions"):
                return self.send_error(404)
            message, tokens = script.answer(body)
            usage = {"prompt_tokens": tokens, "completion_tokens": 20}
            self.send_response(200)
            self.end_headers()
            reply = {"choices": [{"message": message}], "usage": usage}
            self.wfile.write(json.dumps(reply).encode())
            return None

        def log_message(self, *ignored: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *ignored: None  # The other end has been killed.
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def soak(root: Path, budget: int, layout: str, steps: int) -> None:
    folder, store = root / "work", root / "soak.db"
    script = Script(folder, steps)
    (folder / "trace").write_text(
        'echo "began $1 $EPOCHREALTIME" >> traced/$(($1 / 100))\n'
        'trap "echo ended $1 \\$EPOCHREALTIME >> traced/$(($1 / 100))" EXIT\n'
    )
    (folder / "traced").mkdir()
    server = serve(script)
    signal.signal(signal.SIGUSR1, lambda *_: script.cut_short())
    command = [sys.executable, "-m", "fanfold", "agent", "soak", "--goal", GOAL, "--yes"]
    command += ["--check", "test -d notes"]
    command += ["--dir", folder, "--db", store, "--budget", str(budget), "--layout", layout]
    command += ["--model", "openai:script", "--context-size", str(budget * 2)]
    command += ["--base-url", f"http://127.0.0.1:{server.server_port}/v1"]
    runs, environment = 0, os.environ | {"XDG_DATA_HOME": str(root / "data")}
    with (root / "output").open("wb") as output:
        while not script.agent or script.agent.wait() == -9:
            script.agent = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment
            )
            runs += 1
    server.shutdown()
    if script.agent.returncode or len(script.samples) <= script.turns:
        raise SystemExit((root / "output").read_text()[-2000:])
    report(script, folder, store, budget, f"{budget:,} {layout}", runs - 1)


def report(script: Script, folder: Path, store: Path, budget: int, name: str, kills: int) -> None:
    traced = [line.split() for path in (folder / "traced").iterdir() for line in path.open()]
    began = Counter(int(turn) for what, turn, _ in traced if what == "began")
    times = {(what, int(turn)): float(at) for what, turn, at in traced}
    samples = script.samples

    def stretch(start: float, end: float) -> tuple[str, ...]:
        part = samples[int(len(samples) * start) : int(len(samples) * end)]
        pairs = [(a, b) for a, b in pairwise(part) if a.process == b.process]
        took = [
            b.arrived
            - a.answered
            - times.get(("ended", a.turn), 0)
            + times.get(("began", a.turn), 0)
            for a, b in pairs
            if (("ended", a.turn) in times) == (("began", a.turn) in times)
        ]
        cpu = statistics.mean(b.cpu - a.cpu for a, b in pairs)
        memory = max(sample.megabytes for sample in part)
        return f"{cpu * 1000:.0f}", f"{statistics.median(took) * 1000:.0f}", f"{memory:.0f}"

    with fanfold.open(store) as opened:
        chat = opened.conversation("soak")
        kinds = Counter((m.role, m.text.startswith("Error: The outcome is unknown")) for m in chat)
        folds = chat.status().folds
    sizes = [sample.tokens for sample in samples]
    stretches = stretch(0.05, 0.15), stretch(0.55, 0.65), stretch(0.87, 0.97)
    row(
        name,
        f"{kinds['assistant', False]:,}",
        f"{folds:,}",
        f"{kills} ({kinds['tool', True]})",
        *map(" / ".join, zip(*stretches, strict=True)),
        f"{statistics.median(sizes) / budget:.0%}, {max(sizes) / budget:.1%}",
        sum(size > budget for size in sizes),
        script.lacking_goal,
        sum(count > 1 for count in began.values()),
        f"{sum(script.recalled.values())} of {len(FAILURES)}",
        f"{store.stat().st_size / 2**20:,.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=RUNS, metavar="BUDGET:LAYOUT:STEPS")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the stores here")
    given = parser.parse_args()
    print("Three figures are for early, middle and late steps. Sizes are by GPT-2's tokenizer.")
    heading(
        *("Run", "Steps", "Folds", "Kills (outcome unknown)", "CPU, ms a step"),
        *("Wall, median ms a step", "Memory, MB", "Prompt: median, largest", "Over budget"),
        *("Without the goal", "Commands run twice", "Early failures recalled", "Store, MB"),
    )
    for run in given.runs:
        budget, layout, steps = run.split(":")
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(given.keep or scratch) / run.replace(":", "-")
            soak(root, int(budget), layout, int(steps))


if __name__ == "__main__":
    main()
