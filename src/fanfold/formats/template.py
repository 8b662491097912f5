"""What chat templates need of a prompt. This is applied last, whatever way the prompt came.

Between them, the templates of Qwen, Mistral and Gemma refuse a system turn that is not first, and
users' and assistants' turns that do not alternate, with calls and their results not counted. No
template has a place for an image in a result. A prompt that meets all this is left as it is.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

from fanfold.message import Json, is_text
from fanfold.text.markup import escape, not_shown, said

SYSTEM_ROLES = ("system", "developer")


def conformed(
    messages: Sequence[Json], *, images: bool = True, result_images: bool = False
) -> list[Json]:
    """OpenAI-shaped messages in an order that every template takes.

    `images` says that the model takes them, and `result_images` that the wire format has a place
    for one in a tool's result.
    """
    system = list(takewhile(lambda message: message["role"] in SYSTEM_ROLES, messages))
    turns = list(messages[len(system) :])
    if len(system) > 1:
        system = [{"role": "system", "content": "\n\n".join(map(_text, system))}]
    if not images:
        turns = [_without_images(turn) for turn in turns]
    if not result_images:
        turns = list(_images_after_results(turns))
    return [*system, *_alternating(turns)]


def _alternating(turns: list[Json]) -> list[Json]:
    ordered: list[Json] = []
    for turn in turns:
        before = ordered[-1]["role"] if ordered else None
        if turn["role"] in SYSTEM_ROLES:
            # In the middle of a tool loop it joins the result, since no turn has ended.
            role = "tool" if before == "tool" else "user"
            turn = {"role": role, "content": said("system", escape(_text(turn)))}
        elif (before, turn["role"]) == ("tool", "user"):
            ordered.append({"role": "assistant", "content": "(turn ended)"})
        elif (before, turn["role"]) == (None, "assistant"):
            ordered.append({"role": "user", "content": "(start)"})
        if ordered and _continues(ordered[-1], turn):
            ordered[-1] = _joined(_labelled(ordered[-1]), _labelled(turn))
        else:
            ordered.append(turn)
    return ordered


def _continues(earlier: Json, turn: Json) -> bool:
    is_result = "tool_call_id" in turn or turn["role"] == "function"
    return earlier["role"] == turn["role"] and not (is_result or earlier.get("tool_calls"))


def _joined(earlier: Json, later: Json) -> Json:
    parts = [*_parts(earlier), *_parts(later)]
    if all(map(is_text, parts)):
        return earlier | later | {"content": "\n\n".join(part["text"] for part in parts)}
    return earlier | later | {"content": parts}


def _labelled(turn: Json) -> Json:
    """With its speaker's name in its text, since a turn has only one."""
    if turn["role"] != "user" or not turn.get("name"):
        return turn
    text = {"type": "text", "text": said(escape(turn["name"]), _text(turn))}
    return {"role": "user", "content": [text, *(p for p in _parts(turn) if not is_text(p))]}


def _images_after_results(turns: list[Json]) -> Iterator[Json]:
    """They move to a user's turn, after the last result of their step."""
    for is_result, run in groupby(turns, lambda turn: turn["role"] == "tool"):
        images: list[Json] = []
        for turn in run:
            if is_result and (attached := [part for part in _parts(turn) if not is_text(part)]):
                images += attached
                turn = turn | {"content": _text(turn).strip() or "(attached below)"}
            yield turn
        if images:
            label = {"type": "text", "text": "Attached to the tool results above:"}
            yield {"role": "assistant", "content": "(waiting for the attachments)"}
            yield {"role": "user", "content": [label, *images]}


def _without_images(turn: Json) -> Json:
    def shown(part: Json) -> Json:
        return {"type": "text", "text": not_shown(part)} if "image" in part["type"] else part

    if not isinstance(turn.get("content"), list):
        return turn
    return turn | {"content": [shown(part) for part in turn["content"]]}


def _parts(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _text(message: Json) -> str:
    return "\n".join(part["text"] for part in _parts(message) if is_text(part))
