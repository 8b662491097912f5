"""Several rounds of a model's work, shown to a client as one reply.

A call to fanfold's own tool is cut out, and so is one that is held back because its tool was
offered in short. A round that made no other call is not the end: its closing events are dropped,
and so are the opening ones of the next.
"""

from collections.abc import Set
from dataclasses import replace

from fanfold.formats import Codec, Event, Mention
from fanfold.message import Json, Message
from fanfold.parts import flat_name
from fanfold.text.excerpts import RECALL_TOOL


class Splicer:
    """For one exchange."""

    def __init__(self, codec: Codec) -> None:
        self.has_recall = False
        """Whether the recall tool is ours in this exchange."""
        self.held: Set[str] = frozenset()
        """The tools whose calls are held back in this round."""
        self.reply_id: str | None = None
        """The id under which the client knows the reply."""
        self.rounds: dict[int, str] = {}
        """By message id, the text of each earlier round."""
        self._separator = codec.separator
        self._earlier_parts: list[Json] = []
        self._parts_shown = 0
        self._serial = -1
        self._begin_round()

    def _begin_round(self) -> None:
        self._numbers: dict[object, int | None] = {}
        """By the server's number for a part, the client's. None is for a hidden part."""
        self._call_id: object = None
        self._has_hidden = self._has_calls = self._has_text = False

    @property
    def continues(self) -> bool:
        """Whether this round, so far, leaves the client nothing to act on."""
        return self._has_hidden and not self._has_calls

    @property
    def hides(self) -> bool:
        return bool(self.has_recall or self.held or self.rounds)

    @property
    def is_needed(self) -> bool:
        return self.hides or not self.reply_id

    @property
    def _is_spliced(self) -> bool:
        return self._has_hidden or bool(self.rounds)

    def next_round(self, reply: Message) -> None:
        self.rounds[reply.id] = reply.text
        self._begin_round()

    def as_logged(self, reply: Message) -> Message:
        """With a mark on each call that was held back."""
        if not any(call.name in self.held for call in reply.tool_calls):
            return reply
        calls = [
            call | {"held": True} if call["function"]["name"] in self.held else call
            for call in reply.fields["tool_calls"]
        ]
        return replace(reply, fields=reply.fields | {"tool_calls": calls})

    def as_seen(self, reply: Message) -> Message:
        """The last round's reply, as the client will send it back."""
        if not self._is_spliced:
            return reply
        calls = [
            c for c in reply.fields.get("tool_calls", ()) if not self._is_hidden(c["function"])
        ]
        return Message("assistant", self._joined(reply.text), fields={"tool_calls": calls})

    def edit(self, event: Event) -> bool:
        """Change an event in place, and say whether the client is to get it."""
        if isinstance(given := event.head.get("id"), str):
            self.reply_id = self.reply_id or given
            event.head["id"] = self.reply_id if self.rounds else given
        if not self.hides:
            return True
        event.tools[:] = [tool for tool in event.tools if not self._is_recall(tool)]
        for mention in event.mentions:
            if self._shows(mention):
                continue
            if mention.among is None:
                return False
            mention.among.remove(mention.holder)
        if event.parts is not None:
            event.parts[:0] = self._earlier_parts
            self._earlier_parts = list(event.parts)
        if (self.rounds and event.stage == "opening") or (
            self.continues and event.stage == "closing"
        ):
            return False
        if self.rounds:
            self._go_on(event)
        if self.continues:
            for holder, key in event.closers:
                holder[key] = None
        if event.serial:
            if self._is_spliced:
                event.payload[event.serial] = self._serial + 1
            self._serial = event.payload[event.serial]
        return True

    def _shows(self, mention: Mention) -> bool:
        """Take note of a part, and number it as the client is to count it."""
        holder, key, call = mention.holder, mention.key, mention.call
        if key is None:
            return self._note(call)
        index, call_id = holder.get(key), holder.get("id")
        # Some servers give every call the same number, or none.
        is_another = call_id != self._call_id if call_id else index is None
        if index not in self._numbers or (call and call.get("name") and is_another):
            self._call_id, self._numbers[index] = call_id, None
            if self._note(call):
                self._numbers[index] = self._parts_shown
                self._parts_shown += 1
        if self._is_spliced:
            holder[key] = self._numbers[index]
        return self._numbers[index] is not None

    def _note(self, call: Json | None) -> bool:
        if call is not None and self._is_hidden(call):
            self._has_hidden = True
            return False
        self._has_calls |= call is not None
        return True

    def _go_on(self, event: Event) -> None:
        """Make an event of a later round follow from the earlier ones."""
        for holder, key in event.openers:
            holder.pop(key, None)
        said = event.one_text
        if said is None or not any(self.rounds.values()):
            return
        if event.is_whole:
            said["content"] = self._joined(said.get("content"))
        elif said.get("content") and not self._has_text:
            said["content"], self._has_text = self._separator + said["content"], True

    def _joined(self, last: str | None) -> str:
        return self._separator.join(filter(None, [*self.rounds.values(), last]))

    def _is_recall(self, call: Json) -> bool:
        return self.has_recall and call.get("name") == RECALL_TOOL

    def _is_hidden(self, call: Json) -> bool:
        return (
            self._is_recall(call) or flat_name(call.get("name"), call.get("namespace")) in self.held
        )
