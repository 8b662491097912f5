"""Real coding clients, each started by `fanfold launch` to do ten windows of work.

    python benchmarks/clients.py [claude codex opencode pi aider] [--window TOKENS] [--lean] [--mcp]

The clients must be on PATH. Each gets an empty home folder, and has its telemetry and update checks
turned off. The model is a script behind a loopback server that has only Chat Completions. It has
the client read one page after another, counts a token for each four characters of JSON, and refuses
any request that does not fit its window. With --mcp the client also has 25 tools from an MCP
server, and the model calls one of them halfway. The exit status is 1 if any check fails.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import fanfold
from mcp_tools import DETAIL, RESULT, TOOL
from support.fake_servers import FakeOpenAI
from support.talk import chatter

TASK = "Read every page in this folder, in order."
RULE = "Deployments go through the release train, never by hand."
PAGE_TOKENS = 2200  # No client shortens a command's output of this size.


@dataclass(frozen=True)
class Trial:
    arguments: list[str]
    rules_file: str = "AGENTS.md"
    tool: str | None = None
    """The one that runs a shell command. Without one, the user pastes each page as a new task."""
    parameter: str = "command"
    variables: dict[str, str] = field(default_factory=dict)
    home_files: dict[str, str] = field(default_factory=dict)
    mcp_arguments: list[str] = field(default_factory=list)
    mcp_variables: dict[str, str] = field(default_factory=dict)


_MCP_SERVER = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_tools.py"))]}
_OPENCODE_OFF = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
_CODEX_OFF = "check_for_update_on_startup=false\nanalytics.enabled=false\nfeatures.plugins=false\n"
_AIDER = """notes.txt --read CONVENTIONS.md --edit-format whole --no-git --no-pretty
    --no-fancy-input --no-check-update --no-analytics --no-show-release-notes"""
TRIALS = {
    "claude": Trial(
        ["-p", TASK, "--allowedTools", "Bash(cat:*)"],
        "CLAUDE.md",
        "Bash",
        variables={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
        mcp_arguments=[
            "mcp__desk",
            "--mcp-config",
            json.dumps({"mcpServers": {"desk": _MCP_SERVER}}),
        ],
        mcp_variables={"ENABLE_TOOL_SEARCH": "false"},  # Or it would defer them all.
    ),
    "codex": Trial(
        ["exec", "--skip-git-repo-check", "-c", "allow_login_shell=false", TASK],
        tool="exec_command",
        parameter="cmd",
        home_files={".codex/config.toml": _CODEX_OFF},
        mcp_arguments=[
            f"-cmcp_servers.desk.{name}={json.dumps(value)}"
            for name, value in (_MCP_SERVER | {"required": True}).items()
        ],
    ),
    "opencode": Trial(
        ["run", TASK],
        tool="bash",
        variables={f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_OFF}
        | {"npm_config_offline": "true"},
    ),
    "pi": Trial(["-p", TASK], tool="bash", variables={"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}),
    "aider": Trial(
        _AIDER.split(), "CONVENTIONS.md", variables={"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    ),
}


def size_of(body):
    return len(json.dumps([body.get("tools"), body["messages"]])) // 4


class Reader(FakeOpenAI):
    """The scripted model. It notes what each step's prompt lacked."""

    def __init__(self, trial, pages, window, calls_mcp):
        super().__init__(window=window)
        self.trial, self.pages, self.step, self.faults = trial, pages, 0, Counter()
        self.routes["GET /v1/models"] = {"data": [{"id": "test", "context_length": window}]}
        self.ticket = "to ask for" if calls_mcp else "-"

    def _chat(self, call):
        body, size = call.body, size_of(call.body)
        self.requests.append(body)
        reply = body.get("max_tokens") or body.get("max_completion_tokens") or 0
        if size + reply > self.window:
            self.faults["refused"] += 1
            return self.overflow(size + reply)
        message = {"content": "A title"}
        if body.get("tools") or not self.trial.tool:
            message = self._use_mcp(body) or self._take_step(json.dumps(body["messages"]))
        if body.get("stream"):
            return self.respond(message, size)
        choice = {"message": {"role": "assistant"} | message, "finish_reason": "stop"}
        return {"choices": [choice], "usage": {"prompt_tokens": size, "completion_tokens": 5}}

    def _use_mcp(self, body):
        """Call a shortened tool, expect its whole definition, call again, and expect its result."""
        tools = (tool["function"] for tool in body.get("tools", ()))
        tool = next((tool for tool in tools if tool["name"].endswith(TOOL)), None)
        latest = json.dumps(body["messages"][-1])
        if self.ticket == "to ask for" and self.step > self.pages // 2 and tool:
            self.faults["not shortened"] += DETAIL in tool["description"]
            self.ticket = "asked for"
        elif self.ticket == "asked for":
            self.faults["not explained"] += DETAIL not in latest
            self.ticket = "explained"
        else:
            if self.ticket == "explained":
                self.ticket = "yes" if RESULT in latest else "no"
            return None
        function = {"name": tool["name"], "arguments": '{"id": "7"}'}
        return {"tool_calls": [{"id": f"call_{len(self.requests)}_mcp", "function": function}]}

    def _take_step(self, shown):
        read, self.step = self.step, self.step + 1
        self.faults["task"] += TASK not in shown
        self.faults["rule"] += RULE not in shown
        is_after_page = bool(read) and RESULT not in shown[-500:]
        self.faults["page"] += is_after_page and f"End of page {read}." not in shown
        if not self.trial.tool:  # An edit, after which Aider rewrites an early message.
            return {"content": f"notes.txt\n```\nPages read: {read}\n```"}
        if read >= self.pages:
            return {"content": "I have read them all."}
        arguments = {self.trial.parameter: f"cat page{self.step}.txt"}
        function = {"name": self.trial.tool, "arguments": json.dumps(arguments)}
        return {"tool_calls": [{"id": f"call_{self.step}", "function": function}]}


def page(number):
    lines, text = (message["content"] for message in chatter(PAGE_TOKENS, number)), ""
    while len(text) < PAGE_TOKENS * 4:
        text += f"{next(lines)}\n"
    return f"{text}End of page {number}."


def work(name, trial, given, folder):
    window = given.window
    pages = [page(n + 1) for n in range(math.ceil(window * given.windows / PAGE_TOKENS))]
    files = {f"home/{path}": text for path, text in trial.home_files.items()}
    files |= {f"project/page{n}.txt": text for n, text in enumerate(pages, start=1)}
    files |= {f"project/{trial.rules_file}": f"# Conventions\n\n{RULE}\n", "project/notes.txt": ""}
    for path, text in (files | {"home/.profile": ""}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    typed = [] if trial.tool else [TASK, *(f"{TASK} {' '.join(text.split())}" for text in pages)]
    kept = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
    with Reader(trial, len(pages), window, given.mcp) as model:
        options = ["--db", folder / "log.db", "--model", "openai:test", "--base-url", model.url]
        options += ["--lean"] if given.lean else []
        arguments = [*trial.arguments, *(trial.mcp_arguments if given.mcp else ())]
        variables = trial.variables | (trial.mcp_variables if given.mcp else {})
        run = subprocess.run(
            [sys.executable, "-m", "fanfold", "launch", name, *options, "--", *arguments],
            input="".join(f"{line}\n" for line in typed),
            cwd=folder / "project",
            env=kept | {"HOME": str(folder / "home")} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )
    (folder / "output.txt").write_text(run.stdout)
    (folder / "requests.json").write_text(json.dumps(model.requests))
    with fanfold.open(folder / "log.db") as store:
        chats = list(store.conversations())
        logged = max((sum(len(m.full_text) for m in chat) // 4 for chat in chats), default=0)
        is_sound = store.verify() == []
    sizes, faults = [size_of(body) for body in model.requests], model.faults
    cells = (
        f"{window:,}",
        f"{max(0, model.step - 1)} of {len(pages)}",
        f"{logged / window:.1f}",
        f"{max(sizes, default=0):,}",
        *(faults[kind] for kind in ("refused", "task", "page", "rule")),
        model.ticket,
        len(chats),
        run.returncode,
    )
    print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)
    if run.returncode or model.step <= len(pages):
        print(run.stdout[-1500:], file=sys.stderr)
        return False
    return is_sound and not faults.total() and model.ticket in ("-", "yes")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="CLIENT", help=", ".join(TRIALS))
    parser.add_argument("--window", type=int, default=16384)
    parser.add_argument("--lean", action="store_true")
    parser.add_argument("--mcp", action="store_true")
    parser.add_argument("--windows", type=float, default=10)
    parser.add_argument("--keep", type=Path, help="a new folder for the stores and requests")
    given = parser.parse_args()
    if unknown := set(given.names) - set(TRIALS):
        parser.error(f"there is no trial of {', '.join(unknown)}")
    print(
        "| Client | Window | Pages read | Windows of work | Largest prompt | Refused "
        "| Steps without the task | the latest page | the project's rule | Shortened tool ran "
        "| Conversations | Exit |\n|---" + "|--:" * 11 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        root = (given.keep or Path(scratch)).absolute()
        names = given.names or [n for n in TRIALS if TRIALS[n].mcp_arguments or not given.mcp]
        passed = [work(name, TRIALS[name], given, root / name) for name in names]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
