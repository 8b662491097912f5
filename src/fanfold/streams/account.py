"""What a reducer did and what confirmed it. Code works this out, with no model."""

from collections.abc import Iterator

from fanfold.message import Json
from fanfold.streams import reducer
from fanfold.streams.checks import Totals
from fanfold.streams.fields import HEADER
from fanfold.streams.reducer import Plan

_MOST_LEFT_OUT = 3


def of(plan: Plan, totals: Totals) -> Json:
    counts = totals.counts
    used = sum(c.lines - c.idle - c.unread for c in counts.values() if c.changes)
    unread = sum(count.unread for count in counts.values())
    # Lines that are left out of a kind which is otherwise used are the likeliest mistakes.
    idle = [count for kind, count in counts.items() if kind != HEADER]
    idle.sort(key=lambda count: (not count.changes, -count.lines))
    left_out = [count.first_idle for count in idle if count.first_idle][:_MOST_LEFT_OUT]
    traces = [*totals.traces, *((number, line, "left out") for number, line in left_out)]
    return {
        "state": totals.state,
        "script": plan.script,
        "lines": totals.lines,
        "account": {
            "used": used,
            "ignored": totals.lines - used - unread,
            "not_understood": unread,
        },
        "traces": [
            {"number": number, "line": line, "effect": effect}
            for number, line, effect in sorted(map(tuple, traces))
        ],
        "kinds": {kind: count.lines for kind, count in counts.items()},
        "ignored": [kind for kind, count in counts.items() if not count.changes],
    }


def lines_in(result: Json) -> str:
    parts = (f"{count:,} {name.replace('_', ' ')}" for name, count in result["account"].items())
    return f"{result['lines']:,} line{'' if result['lines'] == 1 else 's'}: {', '.join(parts)}."


def checks(plan: Plan) -> Iterator[str]:
    if plan.script and not reducer.takes_rows(plan.script):
        yield "its own self-test"
    if plan.examples:
        yield "your examples"
    if plan.second:
        yield "a second reducer by the same model, on every line"
    elif plan.layout and not plan.examples:
        yield "your choice"


def summary(plan: Plan, totals: Totals) -> str:
    confirmed = "; ".join(checks(plan)) or "nothing"
    return f"The reducer took {lines_in(of(plan, totals))} It was checked against {confirmed}."
