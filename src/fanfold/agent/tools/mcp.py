"""The tools of MCP servers, through the official SDK.

A server runs outside the sandbox, with the user's rights. So only those that the user names are
started, and neither their settings nor their programs are looked for where the model can write.
"""

import json
import os
import re
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import mcp
from anyio.from_thread import BlockingPortal, start_blocking_portal
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from fanfold import limits
from fanfold.agent import record
from fanfold.agent.driver import POLL_SECONDS
from fanfold.agent.kit import Result, Tool
from fanfold.agent.tools.shell import Shell
from fanfold.errors import FanfoldError, InvalidInput
from fanfold.message import Json
from fanfold.text.encoding import decode
from fanfold.text.markup import escape, unescape

_SECONDS_TO_START = 120  # npx and uvx may have to download the server first.
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]{0,500}))?\}")
_SHAPES = {"command": str, "args": list, "env": dict, "cwd": str, "url": str, "headers": dict}


@dataclass(frozen=True)
class McpTool(Tool):
    input_schema: Json = field(default_factory=dict)

    @property
    def schema(self) -> Json:
        schema = super().schema
        schema["function"]["parameters"] = {"properties": {}} | self.input_schema
        return schema

    def _checked(self, arguments: Mapping[str, Any]) -> Json:
        """The server checks the types, but most would ignore an argument that they do not know."""
        opens = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref")
        if not any(self.input_schema.get(key, False) is not False for key in opens):
            self._refuse_unknown(arguments)
        return {"arguments": json.loads(unescape(json.dumps(arguments)))}


@contextmanager
def connected(file: Path, chosen: Sequence[str], shell: Shell) -> Iterator[list[Tool]]:
    """Each of `chosen` is SERVER, or SERVER:TOOL,TOOL."""
    is_writable = shell.sandbox.is_writable
    if is_writable(file):
        raise InvalidInput(
            f"{file} is in the working folder, where the model could make it start any program "
            "outside the sandbox: move it out"
        )
    known = _settings(file)
    wanted: dict[str, set[str]] = {}
    for choice in chosen:
        name, _, listed = (choice, "", "") if choice in known else choice.partition(":")
        if name not in known:
            raise InvalidInput(
                f"{file} has no server {name!r}. It has: {', '.join(known) or 'none'}"
            )
        wanted.setdefault(name, set()).update(filter(None, listed.split(",")))
    entries = {name: _entry(name, known[name], file, is_writable) for name in wanted}

    with start_blocking_portal() as portal, ExitStack() as stack:
        tools: list[Tool] = []
        for name, names in wanted.items():
            server = _Server(name, entries[name], portal, shell)
            stack.callback(server.close)
            tools += server.tools(names)
        if len({tool.name for tool in tools}) < len(tools):
            raise InvalidInput("two MCP tools would have the same name: give shorter server names")
        yield tools


def _settings(file: Path) -> Json:
    try:
        with file.open("rb") as opened:
            servers = json.loads(decode(opened.read(limits.SETTINGS), str(file), option=False))
    except OSError as error:
        raise InvalidInput(f"cannot read {file}: {error.strerror}. See --mcp-config") from None
    except InvalidInput:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{file} is not valid JSON: {error}") from None
    servers = servers.get("mcpServers") if isinstance(servers, dict) else None
    if not isinstance(servers, dict):
        raise InvalidInput(f"{file} has no `mcpServers` object")
    return servers


def _entry(name: str, given: object, file: Path, is_writable: Callable[[Path], bool]) -> Json:
    def filled(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(filled, value))
        if isinstance(value, dict):
            return {key: filled(item) for key, item in value.items()}
        return _VARIABLE.sub(variable, value if isinstance(value, str) else json.dumps(value))

    def variable(match: re.Match[str]) -> str:
        if (value := os.environ.get(match[1], match[2])) is None:
            raise InvalidInput(f"the MCP server {name!r} needs the variable {match[1]}")
        return value

    if not isinstance(given, dict) or not (given.get("command") or given.get("url")):
        raise InvalidInput(f"{file}: {name!r} needs a `command` or a `url`")
    if given.get("type") == "sse":
        raise InvalidInput(f"{file}: {name!r} uses SSE. Only stdio and Streamable HTTP work")
    for key, shape in _SHAPES.items():
        if not isinstance(given.get(key) or shape(), shape):
            raise InvalidInput(f"{file}: `{key}` of {name!r} must be a {shape.__name__}")
    entry: Json = filled({key: given.get(key) or shape() for key, shape in _SHAPES.items()})
    # `python -m` and `npx` look in the current folder first, and PATH may name the project's.
    entry["cwd"] = file.parent / Path(entry["cwd"]).expanduser()
    places = (Path(place) for place in os.get_exec_path())
    path = os.pathsep.join(str(p) for p in places if p.is_absolute() and not is_writable(p))
    entry["env"] = {"PATH": path} | entry["env"]
    return entry


class _Server:
    """After a failure it is started again by the next call, which is never repeated for it."""

    def __init__(self, name: str, entry: Json, portal: BlockingPortal, shell: Shell) -> None:
        self._name, self._entry, self._portal, self._shell = name, entry, portal, shell
        self._stack = ExitStack()
        self._client: mcp.Client | None = None

    def tools(self, wanted: set[str]) -> list[Tool]:
        client, listed, cursor = self._connect(), [], None
        try:
            while True:
                page = self._portal.call(partial(client.list_tools, cursor=cursor))
                listed += page.tools
                if not (cursor := page.next_cursor):
                    break
        except mcp.MCPError as error:
            raise FanfoldError(f"the MCP server {self._name!r} lists no tools: {error}") from None
        if missing := wanted - (names := {tool.name for tool in listed}):
            raise InvalidInput(
                f"the MCP server {self._name!r} has no tool {min(missing)!r}. "
                f"It has: {', '.join(sorted(names))}"
            )
        return [
            McpTool(
                re.sub(r"[^A-Za-z0-9_-]", "_", f"{self._name}__{tool.name}")[:64],
                escape(tool.description or ""),
                dict.fromkeys(tool.input_schema.get("properties", ()), str),
                partial(self._call, tool.name),
                input_schema=json.loads(escape(json.dumps(tool.input_schema))),
            )
            for tool in listed
            if tool.name in wanted or not wanted
        ]

    def close(self) -> None:
        self._client = None
        with suppress(Exception):  # It may be gone already, in any of the SDK's ways.
            self._stack.close()

    def _connect(self) -> mcp.Client:
        if self._client is None:
            errors = self._stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115
            try:
                session = self._portal.wrap_async_context_manager(self._session(errors))
                self._client = self._stack.enter_context(session)
            except Exception as error:
                errors.seek(0)
                why = record.ending(errors.read()) or _cause(error)
                self.close()
                raise FanfoldError(f"cannot start the MCP server {self._name!r}: {why}") from None
        return self._client

    @asynccontextmanager
    async def _session(self, errors: Any) -> AsyncIterator[mcp.Client]:
        entry = self._entry
        connect = partial(mcp.Client, read_timeout_seconds=_SECONDS_TO_START)
        if entry["command"]:
            given = {key: entry[key] for key in ("command", "args", "env", "cwd")}
            async with connect(stdio_client(mcp.StdioServerParameters(**given), errors)) as client:
                yield client
        else:
            async with (
                create_mcp_http_client(entry["headers"]) as http,
                connect(streamable_http_client(entry["url"], http_client=http)) as client,
            ):
                yield client

    def _call(self, tool: str, arguments: Json) -> Result:
        shell = self._shell
        if shell.approve and not shell.approve(f"{self._name}: {tool} {json.dumps(arguments)}"):
            raise InvalidInput("this call was not approved, and did not run")
        if shell.seen:
            shell.seen.before_change()  # It may work on the folder too.
        deadline = time.monotonic() + shell.time_limit
        call = self._portal.start_task_soon(
            self._connect().call_tool, tool, arguments, shell.time_limit + 1
        )
        while not wait([call], POLL_SECONDS).done:
            if shell.interrupted() or time.monotonic() > deadline:
                call.cancel()
                why = "the agent was stopped" if shell.interrupted() else "it timed out"
                raise FanfoldError(f"the outcome is unknown: {why}")
        try:
            result = call.result()
        except Exception as error:
            if not isinstance(error, mcp.MCPError) or error.code == mcp.types.CONNECTION_CLOSED:
                self.close()
                raise FanfoldError(f"the outcome is unknown: {_cause(error)}") from None
            raise FanfoldError(str(error)) from None
        text = "\n".join(map(_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        return (
            Result(f"Error: {text}", failed=True)
            if result.is_error
            else Result(text or "[no output]")
        )


def _text(part: Any) -> str:
    text = getattr(getattr(part, "resource", part), "text", None)
    return text if isinstance(text, str) else f"[{part.type}, not shown] {getattr(part, 'uri', '')}"


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
