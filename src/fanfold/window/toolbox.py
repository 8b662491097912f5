"""Which tools a window offers in short. A change voids the server's cache, so it needs a fold."""

import json
from dataclasses import replace
from fnmatch import fnmatch

from fanfold import tuning
from fanfold.message import Json
from fanfold.window import tools
from fanfold.window.window import TOOLS, Window


def settle(window: Window) -> bool:
    """Choose afresh, and say whether that changed the list."""
    chosen = _choice(window)
    if chosen == window.settings.short_tools:
        return False
    offer_in_short(window, chosen)
    return True


def offer_in_short(window: Window, names: tuple[str, ...]) -> None:
    window.settings = replace(window.settings, short_tools=names)
    window.measure(TOOLS)


def one_is_in_use(window: Window) -> bool:
    """Whether the model has taken to a tool that is still offered in short."""
    short = set(window.settings.short_tools)
    return bool(short & _used_lately(window).keys() and short - set(_choice(window)))


def unexplained(window: Window) -> set[str]:
    """The tools in short whose whole definition is not among the messages either."""
    if not (short := set(window.settings.short_tools)):
        return short
    calls = (call for message in window.messages.values() for call in message.tool_calls)
    return short - {call.name for call in calls if call.is_held}


def explanation(window: Window, name: str) -> str:
    """What the model gets in place of a result."""
    function = dict(tools.functions(window.settings.tools)).get(name)
    if function is None:
        return f"Not run: there is no longer a tool named {name}."
    schema = json.dumps(tools.schema_of(function), ensure_ascii=False)
    return (
        f"Not run yet: {name} was listed in short. Read its whole definition, and then call it "
        "again if it is what you need.\n\n"
        f"{function.get('description', '')}\n\nParameters: {schema}"
    )


def _choice(window: Window) -> tuple[str, ...]:
    settings = window.settings
    if not (settings.shortens_tools and settings.tools):
        return ()
    whole = len(json.dumps(settings.tools, ensure_ascii=False)) / tuning.USUAL_TOKEN
    if whole < settings.budget * tuning.MANY_TOOLS_SHARE:
        return ()
    savings = {
        name: saving
        for name, function in tools.functions(settings.tools)
        if (saving := _saving(function)) >= tuning.LEAST_SHORTENING
        and not any(fnmatch(name, pattern) for pattern in settings.keep)
        and not window.recorder.is_essential(name, _parameters(function))
    }
    left = settings.budget * tuning.USED_TOOLS_SHARE * tuning.USUAL_TOKEN
    for name in reversed(_used_lately(window)):
        if savings.get(name, left) < left:
            left -= savings.pop(name)
    return tuple(savings)


def _used_lately(window: Window) -> dict[str, int]:
    since = window.newest - tuning.USED_LATELY
    return {name: item for name, item in window.followed().tools.items() if item > since}


def _saving(function: Json) -> int:
    return len(str(function)) - len(str(tools.in_short(function)))


def _parameters(function: Json) -> list[str]:
    properties = tools.schema_of(function).get("properties")
    return list(properties) if isinstance(properties, dict) else []
