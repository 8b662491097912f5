"""Side calls: titles, summaries and probes that a client makes for itself. None is ever logged.

Taking a real turn for one loses nothing, since the client sends it again with its next request.
"""

import re
from collections.abc import Mapping

from fanfold.formats import History, without_reminders

_TITLE = (
    r"\b(generate|create|write|suggest|give|provide|produce|make|come up with)\b[^.\n]{0,60}"
    r"\btitle\b[^.\n]{0,80}\b(conversation|chat|thread|session)\b"
    r"|\bgive (this|the) (conversation|chat) a\b[^.\n]{0,30}\btitle\b"
    r"|\b(conversation|chat)\b[^.\n]{0,40}\b(in|as|with) a\b[^.\n]{0,30}\btitle\b"
)
_IN_REQUEST = re.compile(
    rf"{_TITLE}|\A\[SUGGESTION MODE"
    r"|\A(please )?(generate|create|write|suggest) a\b[^.\n]{0,30}\btitle(\.|\Z)"
    r"|\AGenerate a concise, single-line task title"
    r"|\AYou are performing a CONTEXT CHECKPOINT COMPACTION"
    r"|create a detailed summary of the conversation so far"
    r"|summarize the most important facts and events in the story so far",
    re.IGNORECASE,
)
_IN_SYSTEM_PROMPT = re.compile(
    rf"{_TITLE}|\btitle generator\b|\bgenerate\w*\b[^.\n]{{0,40}}\b(titles?|commit messages)\b"
    r"|summarize this (partial|coding) conversation|context summarization (assistant|agent)"
    r"|indicates a new conversation topic",
    re.IGNORECASE,
)
# Open WebUI opens both its own tasks and a person's question about a file with this heading.
_TASK = "### Task:"
_ABOUT_A_FILE = ("<context>", "<source ", "Respond to the user query")
_CODEX_COMPACTION = re.compile(r'"request_kind":\s*"compaction"')
_OPENING = 500


def is_side_call(history: History, headers: Mapping[str, str]) -> bool:
    if history.previous_id:
        return False
    if not history or headers.get("x-fanfold-task") or history.reply_cap == 1:
        return True
    if _CODEX_COMPACTION.search(headers.get("x-codex-turn-metadata", "")):
        return True
    # A client that goes on from a stored response never sends its history again.
    if history.is_stored or history.messages[-1]["role"] != "user":
        return False
    asked = without_reminders(history.said(len(history) - 1).text).strip()
    stands_alone = history.last_reply < 0 and not history.body.get("tools")
    if asked.startswith(_TASK):  # A task brings the chat in its text, and has no history.
        is_about_a_file = any(
            sign in asked.partition("<chat_history>")[0] for sign in _ABOUT_A_FILE
        )
        return history.last_reply < 0 and not is_about_a_file
    return bool(
        _IN_REQUEST.search(asked[:_OPENING])
        or (stands_alone and _IN_SYSTEM_PROMPT.search(history.system[:_OPENING]))
    )
