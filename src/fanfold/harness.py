"""What a client writes in a user's turn, told from what the person said there."""

import re
from typing import NamedTuple

from fanfold import tags

_OWN_TAGS = (
    *("system-", "system_", "environment_", "turn-", "turn_", "command-", "command_", "ide_"),
    *("local-command-", "bash-", "current_date", "user_instructions", "subagent_notification"),
)
"""How the names of a client's own elements begin."""

_RULES = (
    *("# AGENTS.md instructions", "<user_instructions>", "<environment_context>", "<skill>"),
    *("Base directory for this skill", "Here are some READ ONLY files"),
)
_NOTICES = (
    *("<task-notification>", "Tool loaded.", "[ERROR] You did not use a tool", "# TODO LIST"),
    *("# task_progress", "Please always provide EXACTLY ONE action", "I updated the files."),
    "I committed the changes with git hash",
)
_OUTPUT = re.compile(
    r"<returncode>|OBSERVATION:|Observation:|\[\w+(?: for .*)?\] Result:|# \d+ SEARCH/REPLACE"
)
_OPENINGS = ("[", "#", "OBSERVATION:", "Observation:", *_RULES, *_NOTICES)
_INTERRUPTED = re.compile(r"\A\[Request interrupted[^\]]*\]")
_MID_TURN = re.compile(r"\s*The user sent (?:a new|the following) message[^\n]{0,40}:\n")
_HOW_TO_GO_ON = re.compile(r"\n\n(?:IMPORTANT: [^\n]*|Please )?[Aa]ddress [^\n]*\s*\Z")


class Turn(NamedTuple):
    words: str = ""
    """What the person said."""
    rules: str = ""
    """Project rules or a skill, which a client sends once and expects the model to keep."""
    reminders: str = ""
    is_output: bool = False
    """It is the result of a call that the model wrote as text."""


def read(text: str) -> Turn:
    text = text.strip()
    if "<" not in text and not text.startswith(_OPENINGS):
        return Turn(text)
    if text.startswith(_RULES):
        return Turn(rules=text)
    if text.startswith(_NOTICES):
        return Turn()
    if _OUTPUT.match(text):
        return Turn(is_output=True)
    words, reminders = [_INTERRUPTED.sub("", tags.without(text, _OWN_TAGS)).strip()], []
    command = {}
    for element in tags.elements(text, _OWN_TAGS):
        if element.name in ("command-name", "command-args"):
            command[element.name] = element.text.strip()
        elif said := said_mid_turn(element.text):
            words.append(said)
        elif element.name == "system-reminder":
            reminders.append(element.text.strip())
    words.insert(0, " ".join(command[name] for name in sorted(command, reverse=True)).strip())
    return Turn("\n".join(filter(None, words)), reminders="\n".join(reminders))


def said_mid_turn(notice: str) -> str:
    """What a person typed while the model worked, if a client's notice passes that on."""
    opening = _MID_TURN.match(notice)
    return _HOW_TO_GO_ON.sub("", notice[opening.end() :]).strip() if opening else ""


def gives_rules(text: str) -> bool:
    """Only a client that is made for tool work sends project rules or reminders."""
    return text.lstrip().startswith((*_RULES, "<system-reminder>"))
