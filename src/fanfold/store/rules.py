"""Rules: named SELECTs that must return nothing, or the whole commit is refused."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from fanfold.errors import Refused
from fanfold.store import schema
from fanfold.store.sql import CONVERSATION, Select, from_microseconds
from fanfold.store.statements import execute


@dataclass(frozen=True)
class Rule:
    name: str
    violations: Select
    explanation: str
    """Formatted with the columns of the first violation. One named `lifts` says when it ends."""

    def check(self, connection: sa.Connection, **parameters: Any) -> None:
        if row := execute(connection, self.violations, **parameters).first():
            columns = row._asdict()
            lifts = from_microseconds(columns["lifts"]) if "lifts" in columns else None
            raise Refused(self.name, self.explanation.format(**columns), lifts)


_rows, _calls = schema.window_rows, schema.window_rows.alias("calls")
_own = _rows.c.conversation == CONVERSATION
_tokens = sa.func.coalesce(sa.func.sum(_rows.c.tokens), 0)
_budget = (
    sa.select(schema.settings.c.budget)
    .where(schema.settings.c.conversation == CONVERSATION)
    .order_by(schema.settings.c.seq.desc())
    .limit(1)
    .scalar_subquery()
)

WINDOW_SIZE = sa.select(_tokens.label("tokens"), _budget.label("budget")).where(_own)

WINDOW_RULES = (
    Rule(
        "measured",
        sa.select(_rows.c.kind, _rows.c.item).where(_own, _rows.c.tokens.is_(None)),
        "{kind} {item} would be in the window without a token count",
    ),
    Rule(
        "pin_share",
        WINDOW_SIZE.where(_rows.c.pinned).having(_tokens * 2 > _budget),
        "pins would take {tokens} tokens, more than half the budget of {budget}: "
        "unpin something or raise the budget",
    ),
    Rule(
        "budget",
        WINDOW_SIZE.having(_tokens > _budget),
        "the window would take {tokens} tokens, more than the budget of {budget}",
    ),
    Rule(
        "tool_pairs",
        sa.select(_rows.c.item, _rows.c.call).where(
            _own,
            _rows.c.call.is_not(None),
            ~_rows.c.pinned,
            ~sa.exists().where(
                _calls.c.conversation == CONVERSATION,
                _calls.c.kind == "message",
                _calls.c.item == _rows.c.call,
                ~_calls.c.pinned,
            ),
        ),
        "tool result {item} would be parted from its call in message {call}",
    ),
)
