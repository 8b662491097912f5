"""The `<think>` block with which many local models open a reply."""

from fanfold.formats.reply import Delta

_OPEN, _CLOSE = "<think>", "</think>"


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


def split_thinking(text: str) -> Delta:
    splitter = ThinkSplitter()
    first, last = splitter.feed(text), splitter.flush()
    return Delta(first.text + last.text, first.thinking + last.thinking)
