"""What people have asked for, and whether it is done.

The goal is pinned for good. A later request never folds while it is the newest, and is pinned
after the goal once it is not. When the work is done, a pin that says so replaces those requests.
"""

import math
import re

from fanfold.agent import journal, record
from fanfold.agent.journal import Phase
from fanfold.conversation import Edit
from fanfold.errors import Refused
from fanfold.memory import labels
from fanfold.message import Message
from fanfold.store import Log, events

_CARRY_ON = Message("user", "Carry on with the work.", labels.HARNESS)
_REQUESTS_SHARE = 6
_MOST_REQUESTS = 50
_PATIENCE = 3
_ASKS = re.compile(
    r"(?:(?:hi|hey|hello|so|and|ok|okay)\W+)*(?:(?:status|progress)(?: update| report)?\W*$"
    r"|(?:what|why|where|which|who|how)(?:'?s|(?: \w+)? (?:is|are|was|were|did|do|does|has|have))\b"
    r"|what (?:happened|now|next|went)\b)",
    re.IGNORECASE,
)
_ASKS_FOR = re.compile(
    r"\b(?:(?:can|could|would|will|shall) (?:you|we)|please|instead|about)\b", re.IGNORECASE
)


def is_request(text: str) -> bool:
    """Whether a message asks for work, and not just for an answer. In doubt it does."""
    sentences = re.split(r"(?<=[.!?？])\s+|\n+", text.strip())
    return any(
        labels.rate_text(sentence, by_user=True) > 0
        and (_ASKS_FOR.search(sentence) or not (_ASKS.match(sentence) or sentence[-1] in "?？"))
        for sentence in sentences
    )


def is_open(log: Log) -> bool:
    """Whether any work has been asked for, or the check has failed, since the work was done."""
    finished = events.last(log, "finished")
    since = finished.seq if finished else 0
    if events.after(log, "asked", since, 1):
        return True
    return any(run.seq > since and not run.passed for run in journal.trials(log, "check", 1))


def owed(log: Log) -> events.Event | None:
    """The latest message from a person, if the model has yet to say anything to it."""
    heard, answer = events.last(log, "heard"), events.last(log, "answer")
    return heard if heard and heard.message and heard.seq > (answer.seq if answer else 0) else None


def hear(edit: Edit) -> None:
    """Let the oldest waiting goal or message join the conversation."""
    commit = edit.commit
    heard, goal = journal.heard_up_to(commit), events.last(commit, "goal")
    waiting = events.after(commit, "said", heard, 1) + ([goal] if goal and goal.seq > heard else [])
    if not waiting:
        return
    said = min(waiting, key=lambda event: event.seq)
    message = Message("user", said.text, said.author or None)
    if said is goal:
        _set_goal(edit, message)
        journal.add_heard(commit, said)
    else:
        _keep_request(edit)
        if not owed(commit) and (account := record.account(edit.commit, edit.window)):
            record.remark(edit, account)
        message = edit.append(message)
        journal.add_heard(commit, said, message.id)
        if is_request(said.text):
            events.add(commit, "asked", message=message.id)
    journal.start_afresh(commit)


def is_ignored(log: Log) -> bool:
    """Whether a question has waited too long while the model only made calls."""
    question = owed(log)
    if not question or len(events.after(log, "step", question.seq, _PATIENCE)) < _PATIENCE:
        return False
    return not is_request(log.message(question.message or 0).text)


def answer_from_record(edit: Edit) -> None:
    question = owed(edit.commit)
    calls = record.account(edit.commit, edit.window, math.inf).partition("\n")[2]
    text = f"The model has not answered, and is working on. From its record:\n{calls}"
    events.add(edit.commit, "answer", text, author=question.author if question else "")
    carry_on(edit)


def take_up_appended(edit: Edit) -> None:
    """Take up a request that a program appended to the log while the agent was not running."""
    commit, newest = edit.commit, edit.window.messages.get(edit.window.newest)
    known = {
        event.message for kind in ("heard", "asked") for event in events.latest(commit, kind, 1)
    }
    if not newest or newest.role != "user" or newest.id in known or labels.is_remark(newest):
        return
    if newest.trusted and is_request(newest.text):
        events.add(commit, "asked", message=newest.id)


def carry_on(edit: Edit) -> None:
    """As the newest request, this lets an answered question fold and not read as open."""
    _keep_request(edit)
    edit.window.rate(edit.append(_CARRY_ON).id, 0, "agent")


def finish(edit: Edit, report: str) -> None:
    """Record that all that was asked for is done."""
    _unpin(edit, _requests(edit.commit), events.latest(edit.commit, "finished", 1))
    verdict = f"The goal, and all that was asked before #{edit.window.next_id('message')}, is done."
    # As a system message it would be shown before the goal, and not after.
    text = f"{verdict} Do not do it again. Only later requests are open."
    note = edit.append(Message("user", text, labels.HARNESS, trusted=False))
    edit.window.rate(note.id, 0, "agent")
    edit.try_pin(note)
    events.add(edit.commit, "finished", message=note.id)
    journal.announce(edit.commit, Phase.DONE, report)


def _set_goal(edit: Edit, message: Message) -> None:
    commit = edit.commit
    earlier = events.latest(commit, "adopted", 1)
    _unpin(edit, earlier, _requests(commit), events.latest(commit, "finished", 1))
    if earlier:
        ended = "was replaced, and is not to be worked on" if is_open(commit) else "is done"
        record.remark(edit, f"The goal in #{earlier[0].message} {ended}. A new one is pinned.")
        edit.window.rate(earlier[0].message or 0, 0, "agent")
    goal = edit.append(message)
    budget = edit.window.settings.budget
    if not edit.try_pin(goal):
        tokens = edit.window.count(goal.text)
        raise Refused(
            "pin_share",
            f"the goal takes {tokens} tokens, too many for every prompt at a budget of {budget}: "
            "raise --budget, or put the details in a file that the goal names",
        )
    events.add(commit, "adopted", message=goal.id)
    events.add(commit, "asked", message=goal.id)


def _requests(log: Log) -> list[events.Event]:
    """Those that followed the goal and are still open, oldest first."""
    marks = [events.last(log, kind) for kind in ("adopted", "finished")]
    since = max((mark.seq for mark in marks if mark), default=0)
    return [event for event in events.latest(log, "asked", _MOST_REQUESTS) if event.seq > since]


def _keep_request(edit: Edit) -> None:
    """Pin the newest request. Past their share, the oldest are left to recall."""
    window, asked = edit.window, [event.message or 0 for event in _requests(edit.commit)]
    if not asked or asked[-1] in window.pinned or asked[-1] not in window.messages:
        return
    share = window.settings.budget // _REQUESTS_SHARE
    newest = window.measures["message", asked[-1]]
    if newest.keep is None and newest.tokens <= share:
        kept = [item for item in asked if item in window.pinned]
        while kept and window.tokens("message", kept) + newest.tokens > share:
            edit.unpin(kept.pop(0))
        edit.try_pin(window.messages[asked[-1]])


def _unpin(edit: Edit, *marks: list[events.Event]) -> None:
    for item in edit.window.pinned & {event.message for listed in marks for event in listed}:
        edit.unpin(item)
