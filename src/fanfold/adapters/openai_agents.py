"""A session for the OpenAI Agents SDK.

The SDK reads a session once a run, before it has the new request. That is enough to keep a chat
within the budget. `fit` runs before each model call, so it can recall, and fold a long tool loop.
"""

import asyncio
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from agents import (
    FunctionTool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
)
from agents.memory import SessionABC
from agents.run import CallModelData, ModelInputData

from fanfold.conversation import Conversation, parse_all
from fanfold.formats import OPENAI, as_items
from fanfold.library import record
from fanfold.message import Json
from fanfold.text.markers import CopiedMarker, guard_for
from fanfold.window import Prompt

_GUARDRAIL = "fanfold"
# It does not quote the marker, which in a result would pass for real text.
_COPIED = (
    "Nothing was done: the call copies a marker from your prompt, which stands for text that you "
    "were not shown. Read that text, or change only the lines that you have seen."
)


class FanfoldSession(SessionABC):
    """For one run at a time."""

    def __init__(self, chat: Conversation) -> None:
        self.chat = chat
        self.session_id = chat.name
        self._given: int | None = None
        """How many items the run began with, until its own input has been logged."""
        self._logged_early: list[Any] = []
        self._prompt: Prompt | None = None

    async def get_items(self, limit: int | None = None) -> list[Any]:
        """The window, or with a limit the log's latest items."""
        if limit is not None:
            return await asyncio.to_thread(self._latest, limit)
        items = await asyncio.to_thread(self._window)
        self._given = len(items)
        return items

    async def add_items(self, items: list[Any]) -> None:
        if items:
            await asyncio.to_thread(self._add, items)

    async def pop_item(self) -> Any:
        return await asyncio.to_thread(self._pop)

    async def clear_session(self) -> None:
        """The messages stay in the log, as after any rewind."""
        await asyncio.to_thread(self.chat.rewind, 0)

    async def fit(self, call: CallModelData[Any]) -> ModelInputData:
        """For `RunConfig(call_model_input_filter=...)`."""
        return await asyncio.to_thread(self._fit, call)

    def _window(self) -> list[Json]:
        prompt = self.chat.prompt()
        kept = (
            s for s in prompt.segments if s.id != "recall" and s.kind not in ("system", "tools")
        )
        return as_items(replace(prompt, segments=tuple(kept)).messages, {})

    def _latest(self, limit: int) -> list[Json]:
        with self.chat.log() as log:
            latest = log.messages(log.path.latest(limit)).values() if limit > 0 else ()
        return as_items([message.as_openai() for message in latest], {})[-limit:]

    def _add(self, items: list[Any]) -> None:
        # A streamed run saves its input only after `fit`, and saves it as `fit` left it.
        early, self._logged_early, self._given = self._logged_early, [], None
        new = dropwhile(lambda item: item in early, items)
        messages = parse_all(item for item in new if item.get("type") != "compaction")
        if self._prompt and messages and messages[0].role == "assistant":
            record(self.chat, messages.pop(0), self._prompt)
            self._prompt = None
        for message in messages:
            self.chat.append(message)

    def _pop(self) -> Json | None:
        with self.chat.log() as log:
            if not (newest := log.path.newest):
                return None
            *rest, last = as_items([log.message(newest).as_openai()], {})
            kept = next(log.path.before(newest), 0)
        with self.chat.edit("rewind") as edit:
            edit.rewind(kept)
            for message in parse_all(rest):
                edit.append(message)
        return last

    def _fit(self, call: CallModelData[Any]) -> ModelInputData:
        tools = (
            OPENAI.tool(
                {"name": t.name, "description": t.description, "parameters": t.params_json_schema}
            )
            for t in call.agent.tools
            if isinstance(t, FunctionTool)
        )
        self.chat.configure(system=call.model_data.instructions or "", tools=tuple(tools))
        unsaved = [] if self._given is None else call.model_data.input[self._given :]
        self._prompt = None
        if unsaved:
            self._add(unsaved)
        self._prompt = prompt = self.chat.prompt()
        for tool in call.agent.tools:
            if isinstance(tool, FunctionTool):
                others = [g for g in tool.tool_input_guardrails or () if g.name != _GUARDRAIL]
                tool.tool_input_guardrails = [
                    ToolInputGuardrail(self._check_call, _GUARDRAIL),
                    *others,
                ]
        system = [message["content"] for message in prompt.messages if message["role"] == "system"]
        items: list[Any] = as_items(prompt.messages[len(system) :], {})
        self._logged_early = [*unsaved, *items] if unsaved else []
        return ModelInputData(items, system[0] if system else None)

    async def _check_call(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        """The SDK runs a tool before it shows a session the call, so the guard goes on the tool."""
        arguments = data.context.tool_arguments
        if "ff:" in arguments:
            window = await asyncio.to_thread(self.chat.preview)
            try:
                guard_for(window.messages.values()).check(arguments)
            except CopiedMarker:
                return ToolGuardrailFunctionOutput.reject_content(_COPIED)
        return ToolGuardrailFunctionOutput.allow()
