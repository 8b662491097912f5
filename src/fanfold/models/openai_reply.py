"""A Chat Completions reply, put together from its chunks however the server cut them."""

import json
import secrets
from collections import defaultdict
from collections.abc import Iterator

from fanfold.message import Json, Message, is_text
from fanfold.models.base import Delta
from fanfold.models.transport import well_formed

_OPEN, _CLOSE = "<think>", "</think>"
_DETAIL_TEXT = ("text", "summary")


class Reply:
    def __init__(self) -> None:
        self.finish: str | None = None
        """As the server put it."""
        self.usage: Json = {}
        self.logprobs: list[tuple[str, dict[str, float]]] = []
        self._splitter = ThinkSplitter()
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._details: list[Json] = []
        self._calls: list[Json] = []
        self._call_at: dict[object, Json] = {}

    def add(self, chunk: Json) -> Iterator[Delta]:
        """Take in a streamed chunk, or a whole unstreamed answer."""
        self.usage = chunk.get("usage") or self.usage
        for choice in (chunk.get("choices") or ())[:1]:
            whole = "delta" not in choice and "message" in choice
            delta = choice.get("delta") or choice.get("message") or {}
            self.finish = choice.get("finish_reason") or ("stop" if whole else self.finish)
            for step in (choice.get("logprobs") or {}).get("content") or ():
                candidates = [step, *(step.get("top_logprobs") or ())]
                odds = {
                    str(candidate["token"]): candidate["logprob"]
                    for candidate in candidates
                    if isinstance(candidate["logprob"], int | float)
                }
                self.logprobs.append((str(step["token"]), odds))
            for call in delta.get("tool_calls") or ():
                self._add_call(call)
            if thinking := self._add_thinking(delta):
                yield Delta(thinking=well_formed(thinking))
            content = delta.get("content") or delta.get("refusal") or ""
            if isinstance(content, list):
                content = "".join(part["text"] for part in content if is_text(part))
            yield from self._keep(self._splitter.feed(content))

    def end(self) -> Iterator[Delta]:
        return self._keep(self._splitter.flush())

    def message(self) -> Message:
        fields: Json = {name: well_formed("".join(parts)) for name, parts in self._texts.items()}
        fields.setdefault("content", None if self._calls else "")
        if self._details:
            fields["reasoning_details"] = self._details
        if self._calls:
            fields["tool_calls"] = self._calls
        return Message.parse({"role": "assistant", **fields})

    def _keep(self, delta: Delta) -> Iterator[Delta]:
        for name, piece in (("reasoning_content", delta.thinking), ("content", delta.text)):
            if piece:
                self._texts[name].append(piece)
        if delta.text or delta.thinking:
            yield Delta(well_formed(delta.text), well_formed(delta.thinking))

    def _add_thinking(self, delta: Json) -> str:
        """Returns the text to show, once, though it may come under several names."""
        shown = ""
        for detail in delta.get("reasoning_details") or ():
            shown += detail.get("text") or detail.get("summary") or ""
            self._add_detail(detail)
        for name in ("reasoning", "reasoning_content"):
            if delta.get(name):
                shown = delta[name]
                self._texts[name].append(shown)
        return shown

    def _add_detail(self, detail: Json) -> None:
        last = self._details[-1] if self._details else None
        if (
            last is None
            or any(last.get(key) != detail.get(key) for key in ("type", "index"))
            or "data" in detail  # Encrypted blocks arrive whole,
            or last.get("signature")  # and a signature closes a block.
        ):
            self._details.append(dict(detail))
            return
        for key, value in detail.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in _DETAIL_TEXT else value

    def _add_call(self, piece: Json) -> None:
        index, call_id, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        call = self._call_at.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (
            function.get("name") and (call_id != call["id"] if call_id else index is None)
        ):
            call = self._call_at[index] = {
                "id": call_id or f"call_{secrets.token_hex(8)}",
                "type": "function",
                "function": {"name": "", "arguments": ""},
            }
            self._calls.append(call)
        arguments = function.get("arguments")
        if isinstance(arguments, dict):
            arguments = json.dumps(arguments, ensure_ascii=False)
        call["function"]["name"] = call["function"]["name"] or function.get("name") or ""
        call["function"]["arguments"] += arguments or ""
        if piece.get("extra_content"):  # Gemini's signature, which it wants back.
            call["extra_content"] = piece["extra_content"]


class ThinkSplitter:
    """Parts a leading `<think>` block from the answer, holding back what may be half a tag."""

    def __init__(self) -> None:
        self._state = "start"
        self._held = ""

    def feed(self, piece: str) -> Delta:
        text, self._held, thinking = self._held + piece, "", ""
        if self._state == "start":
            if text.lstrip().startswith(_OPEN):
                self._state, text = "thinking", text.lstrip().removeprefix(_OPEN)
            elif _OPEN.startswith(text.lstrip()):
                self._held, text = text, ""
            else:
                self._state = "answer"
        if self._state == "thinking":
            thinking, closed, text = text.partition(_CLOSE)
            if closed:
                self._state = "gap"
            elif (cut := thinking.rfind("<")) >= 0 and _CLOSE.startswith(thinking[cut:]):
                thinking, self._held = thinking[:cut], thinking[cut:]
        if self._state == "gap" and (text := text.lstrip()):
            self._state = "answer"
        return Delta(text, thinking)

    def flush(self) -> Delta:
        return Delta(thinking=self._held) if self._state == "thinking" else Delta(self._held)
