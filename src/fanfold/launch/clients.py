"""How each client is pointed at the proxy: by flags, variables and temporary files, and no more.

An entry may use $url (the proxy, without /v1), $key, $model, $reply and $budget (in tokens),
$inputs (what the model takes, as the items of a JSON list) and $folder (where its files are).
$key is a secret, so it is never an argument: every account can read those.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template
from typing import NamedTuple

from fanfold.errors import InvalidInput
from fanfold.models import Profile

STATUS_FILE = "status"
"""In $folder, with one line that says how full the window is."""
_ENDLESS = 100_000_000
"""The window that clients are told of, so that none trims its history to fit."""
_PROXY_VARIABLES = ("http_proxy", "all_proxy", "https_proxy")


class Invocation(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]


class Setting(NamedTuple):
    environment: Mapping[str, str]
    at_anthropic: bool
    """Only Anthropic's own servers run some of Claude Code's tools."""


@dataclass(frozen=True)
class Lean:
    """A client's own switches for a smaller prompt."""

    gives_up: str
    fixed_tokens: int
    arguments: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Launcher:
    title: str
    install: str = ""
    """The command that installs it."""
    fixed_tokens: int = 0
    """Its stock system prompt and tools, for choosing a window before it has sent them."""
    arguments: Sequence[str] = ()
    """These go before the user's."""
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    needs_id: bool = False
    """It holds one conversation at a time, and sends no id for it."""
    largest_budget: int | None = None
    """It would compact if it were told of a longer prompt than this, and has no switch for that."""
    own_files: Callable[[Setting], Mapping[str, str]] | None = None
    """Gives `files` that depend on the model or on the user's settings."""
    lean: Lean | None = None
    resume: Sequence[str] = ()
    """Its arguments for going on with the session $id."""

    def leaner(self) -> "Launcher":
        if not (lean := self.lean):
            raise InvalidInput(f"--lean knows no switches of {self.title}'s: give its own after --")
        return replace(
            self,
            fixed_tokens=lean.fixed_tokens,
            arguments=(*self.arguments, *lean.arguments),
            variables={**self.variables, **lean.variables},
            lean=None,
        )

    def command(
        self,
        words: Sequence[str],
        environment: Mapping[str, str],
        *,
        url: str,
        key: str,
        model: str,
        profile: Profile,
        folder: Path,
        budget: int | None = None,
        at_anthropic: bool = False,
    ) -> Invocation:
        """Write its files into `folder`. `words` are the program and the user's arguments."""
        values = {
            "url": url,
            "key": key,
            # It is only a label, and this way it needs no quoting in JSON, TOML or JavaScript.
            "model": re.sub(r"[^\w.:-]", "-", model.rpartition("/")[2], flags=re.ASCII),
            "reply": profile.reply_tokens,
            "budget": budget or profile.default_budget,
            "inputs": '"text", "image"' if profile.images else '"text"',
            "folder": folder,
        }

        def filled(text: str) -> str:
            return Template(text).substitute(values)

        files = self.own_files(Setting(environment, at_anthropic)) if self.own_files else self.files
        for name, text in files.items():
            (folder / name).write_text(filled(text), "utf-8")
        variables = {**environment, **{name: filled(v) for name, v in self.variables.items()}}
        if any(name.lower() in _PROXY_VARIABLES for name in variables):
            direct = variables.get("no_proxy") or variables.get("NO_PROXY")
            direct = direct if direct == "*" else ",".join(filter(None, (direct, "127.0.0.1")))
            variables |= {"no_proxy": direct, "NO_PROXY": direct}
        return Invocation([words[0], *map(filled, self.arguments), *words[1:]], variables)


def _json(value: object) -> str:
    return re.sub(r'"(\$reply|\$budget|\$inputs)"(?=[,\]}])', r"\1", json.dumps(value))


def _overrides(settings: Mapping[str, object]) -> list[str]:
    return [word for name, value in settings.items() for word in ("-c", f"{name}={value}")]


_CLAUDE = {
    "ANTHROPIC_BASE_URL": "$url",
    "ANTHROPIC_AUTH_TOKEN": "$key",
    "ANTHROPIC_API_KEY": "",  # Or the proxy would pass it on to whichever server it has.
    **{f"CLAUDE_CODE_USE_{cloud}": "" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")},
    "ANTHROPIC_MODEL": "$model",
    **{f"ANTHROPIC_DEFAULT_{tier}_MODEL": "$model" for tier in ("OPUS", "SONNET", "HAIKU")},
    "CLAUDE_CODE_SUBAGENT_MODEL": "$model",
    "DISABLE_COMPACT": "1",
    "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(_ENDLESS),
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "$reply",
    # Each of these changes from one request to the next, which spoils a server's cache.
    "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
}


def _claude_settings(setting: Setting) -> dict[str, str]:
    settings: dict[str, object] = {"env": _CLAUDE}
    if not setting.at_anthropic:
        settings["permissions"] = {"deny": ["WebSearch"]}
    home = Path(setting.environment.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    theirs = (home / "settings.json", *Path(".claude").glob("settings*.json"))
    if not any(b'"statusLine"' in path.read_bytes() for path in theirs if path.is_file()):
        settings["statusLine"] = {"type": "command", "command": f"cat '$folder/{STATUS_FILE}'"}
    return {"settings.json": json.dumps(settings)}


_CODEX = {
    "model": '"$model"',
    "model_provider": '"fanfold"',
    "model_providers.fanfold": (
        '{name="fanfold", base_url="$url/v1", wire_api="responses", env_key="FANFOLD_KEY"}'
    ),
    "model_auto_compact_token_limit": _ENDLESS,
    "web_search": '"disabled"',  # It runs on OpenAI's servers.
}
_LEAN_CODEX = dict.fromkeys(
    ("features.multi_agent", "features.goals", "features.apps", "skills.include_instructions"),
    "false",
)
_LEAN_OPENCODE = {"tools": dict.fromkeys(("task", "skill", "todowrite", "webfetch"), False)}
_OPENCODE = {
    "model": "fanfold/$model",
    "small_model": "fanfold/$model",
    "compaction": {"auto": False, "prune": False},
    "provider": {
        "fanfold": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": "$url/v1", "apiKey": "$key"},
            "models": {
                "$model": {
                    # With compaction off, the window only sets the fullness that it shows.
                    "limit": {"context": "$budget", "output": "$reply"},
                    "modalities": {"input": ["$inputs"], "output": ["text"]},
                }
            },
        }
    },
}
_PI = {
    "baseUrl": "$url/v1",
    "apiKey": "$key",
    "api": "openai-completions",
    "models": [
        {
            "id": "$model",
            "name": "$model",
            "reasoning": False,
            "input": ["$inputs"],
            "cost": dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), 0),
            "contextWindow": _ENDLESS,
            "maxTokens": "$reply",
            "compat": {"sendSessionAffinityHeaders": True, "maxTokensField": "max_tokens"},
        }
    ],
}
# With no input limit it sends any history, and keeps its repository map small.
_AIDER = {"openai/$model": {"litellm_provider": "openai", "mode": "chat"}}

CLIENTS = {
    "claude": Launcher(
        "Claude Code",
        "npm install -g @anthropic-ai/claude-code",
        fixed_tokens=11_500,
        # The user's settings files outrank the environment, and this flag outranks them.
        arguments=("--settings", "$folder/settings.json"),
        variables=_CLAUDE,
        own_files=_claude_settings,
        resume=("--resume", "$id"),
        lean=Lean(
            "subagents, skills, slash commands, plan mode and every built-in tool but Bash, Read, "
            "Edit and Write",
            4_000,
            # --tools takes a list, so it must not come just before the user's words.
            ("--tools", "Bash,Read,Edit,Write", "--disable-slash-commands"),
        ),
    ),
    "codex": Launcher(
        "Codex",
        "npm install -g @openai/codex",
        fixed_tokens=8_500,
        arguments=_overrides(_CODEX),
        variables={"FANFOLD_KEY": "$key"},
        largest_budget=200_000,
        resume=("resume", "$id"),
        lean=Lean("subagents, goals, apps and the list of skills", 5_500, _overrides(_LEAN_CODEX)),
    ),
    "opencode": Launcher(
        "OpenCode",
        "npm install -g opencode-ai",
        fixed_tokens=7_000,
        variables={"OPENCODE_CONFIG_CONTENT": _json(_OPENCODE)},
        resume=("--session", "$id"),
        lean=Lean(
            "subagents, skills, the to-do list and fetching from the web",
            5_000,
            variables={"OPENCODE_CONFIG_CONTENT": _json(_OPENCODE | _LEAN_OPENCODE)},
        ),
    ),
    "pi": Launcher(
        "Pi",
        "npm install -g @earendil-works/pi-coding-agent",
        fixed_tokens=1_300,
        arguments=("--extension", "$folder/fanfold.js", "--model", "fanfold/$model"),
        files={
            "fanfold.js": (
                'import { readFileSync } from "node:fs";\n'
                "export default function (pi) {\n"
                f'  const status = () => readFileSync("$folder/{STATUS_FILE}", "utf8");\n'
                '  pi.on("turn_end", (_, { ui }) => ui.setStatus("fanfold", status()));\n'
                f'  pi.registerProvider("fanfold", {_json(_PI)});\n'
                '  pi.on("session_before_compact", () => ({ cancel: true }));\n'
                "}\n"
            )
        },
        resume=("--session", "$id"),
        lean=Lean("skills", 1_300, ("--no-skills",)),
    ),
    "aider": Launcher(
        "Aider",
        "pipx install aider-chat",
        fixed_tokens=1_200,
        arguments=(
            *(f"--{role}=openai/$model" for role in ("model", "weak-model", "editor-model")),
            "--openai-api-base=$url/v1",
            "--model-metadata-file=$folder/models.json",
            f"--max-chat-history-tokens={_ENDLESS}",
        ),
        variables={"AIDER_OPENAI_API_KEY": "$key"},
        files={"models.json": json.dumps(_AIDER)},
        needs_id=True,
        resume=("--restore-chat-history",),
        lean=Lean("the map of the repository", 1_200, ("--map-tokens=0",)),
    ),
}
_USUAL = {
    "OPENAI_BASE_URL": "$url/v1",
    "OPENAI_API_BASE": "$url/v1",
    "OPENAI_API_KEY": "$key",
    "OPENAI_MODEL": "$model",
    "ANTHROPIC_BASE_URL": "$url",
    "ANTHROPIC_API_BASE": "$url",
    "ANTHROPIC_API_KEY": "$key",
    "ANTHROPIC_AUTH_TOKEN": "$key",
    "ANTHROPIC_MODEL": "$model",
}


def client_for(program: str) -> Launcher:
    """A program is known by its file's name. Any other gets the variables that SDKs read."""
    return CLIENTS.get(Path(program).name) or Launcher(program, variables=_USUAL)
