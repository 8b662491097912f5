"""Real agents, each doing ten windows' worth of work, with the proxy and without it.

    python benchmarks/proxy_agents.py NAME=PROGRAM...

The names are pi, mini, claude, opencode and aider. The model is a script that has the agent read
one file after another, and refuses any request that its window cannot hold. Each agent gets an
empty home folder and the settings in docs/clients.md, with its own network use turned off.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import fanfold
from support.proxied import Upstream, served, size_of
from support.talk import chatter

TASK = "Read every page in this folder, in order."
STEPS = 80
WINDOWS = 10


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def pi(url, home):
    provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": "fanfold"}
    provider |= {"compat": {"sendSessionAffinityHeaders": True}}
    provider |= {"models": [{"id": "test", "maxTokens": 2000}]}
    write(home / ".pi/agent/models.json", {"providers": {"fanfold": provider}})
    write(home / ".pi/agent/settings.json", {"compaction": {"enabled": False}})
    return ["--model", "fanfold/test", "-p", TASK], {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}


def mini(url, home):
    arguments = ["--model", "openai/test", "--task", TASK, "--yolo", "--exit-immediately"]
    return arguments, {
        "OPENAI_API_BASE": f"{url}/v1",
        "MSWEA_CONFIGURED": "1",
        "MSWEA_COST_TRACKING": "ignore_errors",
    }


def claude(url, home):
    return ["-p", TASK, "--allowedTools", "Bash(cat:*)"], {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": "fanfold",
        "ANTHROPIC_MODEL": "test",
        "DISABLE_COMPACT": "1",
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "4000",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }


def opencode(url, home):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "fanfold"},
        "models": {"test": {"limit": {"context": 1_000_000, "output": 4000}}},
    }
    settings = {"model": "fanfold/test", "provider": {"fanfold": provider}}
    settings |= {"compaction": {"auto": False, "prune": False}}
    write(home / ".config/opencode/opencode.json", settings)
    off = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE")
    return ["run", TASK], {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {
        "npm_config_offline": "true"
    }


def aider(url, home):
    write(home / ".aider.model.metadata.json", {"openai/test": {"litellm_provider": "openai"}})
    arguments = f"""--model openai/test --openai-api-base {url}/v1
        --max-chat-history-tokens 100000000 --no-git --no-check-update --no-analytics
        --no-show-release-notes --no-show-model-warnings --no-pretty --no-fancy-input"""
    return arguments.split(), {}


AGENTS = {pi: 16_000, mini: 8000, claude: 48_000, opencode: 24_000, aider: 8000}
"""With each, a window that has room for its own system prompt and tools."""


class Reader:
    """The scripted model. It counts the steps at which it lacked the task or the latest page."""

    def __init__(self, agent):
        self.agent, self.step, self.blind = agent, 0, 0

    def __call__(self, body):
        if self.agent is not aider and not body.get("tools"):
            return "A title"
        shown = json.dumps(body["messages"])
        self.blind += TASK not in shown or (self.step and f"End of page {self.step}." not in shown)
        self.step += 1
        if self.agent is aider or (self.step > STEPS and self.agent is not mini):
            return f"Done with page {self.step - 1}."
        ending = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
        arguments = {"command": f"cat page{self.step}.txt" if self.step <= STEPS else ending}
        arguments |= {"description": "Read a page"} if self.agent in (claude, opencode) else {}
        name = "Bash" if self.agent is claude else "bash"
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {
            "tool_calls": [{"id": f"call_{self.step}", "type": "function", "function": function}]
        }


def page(number, tokens):
    lines = (message["content"] for message in chatter(tokens, number))
    text = ""
    while len(text) < tokens * 4:
        text += f"{next(lines)}\n"
    return f"{text}End of page {number}."


def work(agent, program, url, folder):
    home, pages = (
        folder / "home",
        [page(n + 1, AGENTS[agent] * WINDOWS // STEPS) for n in range(STEPS)],
    )
    (project := folder / "project").mkdir(parents=True)
    home.mkdir()
    for number, text in enumerate(pages, start=1):
        (project / f"page{number}.txt").write_text(text)
    arguments, variables = agent(url, home)
    variables |= {"HOME": str(home), "PATH": os.environ["PATH"], "OPENAI_API_KEY": "fanfold"}
    variables |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    # Aider has no tools, so its user pastes each page.
    typed = [TASK, *(f"{TASK} {' '.join(text.split())}" for text in pages)] * (agent is aider)
    run = subprocess.run(
        [program, *arguments],
        input="".join(f"{line}\n" for line in typed),
        cwd=project,
        env=variables,
        capture_output=True,
        text=True,
        timeout=200,
    )
    return run.stdout + run.stderr


def compare(agent, program, folder):
    window, alone, helped = AGENTS[agent], Reader(agent), Reader(agent)
    with Upstream(default=alone, window=window) as direct:
        work(agent, program, direct.root, folder / "alone")
    with Upstream(default=helped, window=window) as upstream:
        kind = "anthropic" if agent is claude else "openai"
        options = ("--model", f"{kind}:test", "--base-url", upstream.url, "--context-size", window)
        with served("--db", folder / "proxy.db", *options) as url:
            output = work(agent, program, url, folder / "helped")
    if helped.step <= STEPS:
        print(output[-2000:], upstream.refusals, file=sys.stderr)
    with fanfold.open(folder / "proxy.db") as store:
        chats = [chat for chat in store.conversations() if chat.name.startswith("proxy-")]
        logged = max((sum(len(m.full_text) for m in chat) // 4 for chat in chats), default=0)
        assert store.verify() == []
    print(
        f"| {agent.__name__} | {window:,} | {direct.refusals[0]} at page {alone.step} "
        f"| {helped.step - 1} of {STEPS} | {logged / window:.1f} "
        f"| {max(map(size_of, upstream.requests)):,} | {len(upstream.refusals)} | {helped.blind} "
        f"| {len(chats)} |",
        flush=True,
    )


if __name__ == "__main__":
    programs = dict(argument.split("=", 1) for argument in sys.argv[1:]) or sys.exit(__doc__)
    print(
        "| Agent | Window | Without the proxy | Pages read | Windows of work | Largest prompt "
        "| Refused | Blind steps | Conversations |\n|---|--:|---|--:|--:|--:|--:|--:|--:|"
    )
    for agent in AGENTS:
        if agent.__name__ in programs:
            with tempfile.TemporaryDirectory() as scratch:
                compare(agent, programs[agent.__name__], Path(scratch))
