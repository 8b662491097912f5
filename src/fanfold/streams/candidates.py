"""Results that a person must choose among. They are kept, so that choosing needs no model."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace

from fanfold.conversation import Conversation
from fanfold.errors import FanfoldError, InvalidInput
from fanfold.message import Json
from fanfold.store import events
from fanfold.streams import account
from fanfold.streams.reducer import Fault, Plan
from fanfold.streams.reduction import Reduction

_EVENT, _MOST = "candidates", 3


class Undecided(FanfoldError):
    """Nobody chose. Each candidate is an account of one reducer's work on the whole log."""

    def __init__(self, reason: str, candidates: Sequence[Json]) -> None:
        super().__init__(reason)
        self.candidates = candidates


def offer(
    chat: Conversation, reduction: Reduction, why: Fault, plans: Sequence[Plan]
) -> list[Json]:
    """The first few that get through the whole log, and whose results differ."""
    kept: list[Plan] = []
    results: list[Json] = []
    for plan in plans:
        plan = replace(plan, second="", uses_all=False)
        try:  # With no task, no kind of line is held against it: a person is about to see them all.
            totals = reduction.trial(replace(plan, task=""))
        except Fault as fault:
            why = fault
            continue
        if all(totals.state != result["state"] for result in results):
            kept.append(
                replace(plan, layout=plan.layout and replace(plan.layout, known=[*totals.counts]))
            )
            results.append(account.of(plan, totals))
        if len(kept) == _MOST:
            break
    if not kept:
        raise Fault(
            "no reducer worked, so there is no result. Name the fields in --task, or give "
            f"--script. The last problem: {why}"
        )
    with chat.edit(_EVENT) as edit:
        events.add(edit.commit, _EVENT, json.dumps([*map(asdict, kept)], ensure_ascii=False))
    return results


def chosen(chat: Conversation, number: int, task: str) -> Plan:
    """One of the last offer, counted from 1."""
    with chat.log() as log:
        offered = events.last(log, _EVENT)
    plans = [Plan.restored(saved) for saved in json.loads(offered.text)] if offered else []
    if not plans or plans[0].task != task:
        raise InvalidInput("no results are on offer for this task: run it without --choose first")
    if not 1 <= number <= len(plans):
        raise InvalidInput(f"there is no result {number}: the last on offer is {len(plans)}")
    return plans[number - 1]
