"""Working through a stream: a portion at a time, or all at once with a checked script.

Both tools go on from the last release, so running one again after a kill doubles nothing.
"""

import time
from collections.abc import Callable
from functools import partial

from fanfold.agent import record
from fanfold.agent.controls import Phase
from fanfold.agent.driver import Driver
from fanfold.agent.kit import Kit, RepeatableTool, Result
from fanfold.conversation import Edit, batches, receipts
from fanfold.errors import InvalidInput
from fanfold.store import batches as stored
from fanfold.store import schema
from fanfold.streams import (
    Correction,
    Fault,
    Intake,
    Plan,
    Reduction,
    Runs,
    Sampler,
    Stream,
    Watcher,
    account,
    fields,
    kinds,
    reducer,
)
from fanfold.text.markup import unescape
from fanfold.window import state

ROUTINE = (
    "A long stream waits, which only two tools can read. If its lines are regular, use reduce. "
    "Otherwise call next_batch: it makes room and shows a batch. Apply that batch to your state, "
    "and call next_batch with the whole new state, which releases it. Repeat until the stream ends."
)
_PROSE = "The stream looks like prose. Call next_batch to begin."
_CONTRACT = """\
Rows of the stream:
{rows}
Now call reduce with a `script` that defines update(state, row). It is called for each row, and \
keeps the result in the dict `state`. To check it, also give as `query` one SQLite SELECT of each \
key and its value from the table `log`, or a second such script that works in another way."""
_SECONDS_A_CALL = 60
_MOST_CHANGES, _MOST_FAULTS = 10, 4


class Reader:
    """With no intake, there is only what is already logged."""

    def __init__(
        self,
        driver: Driver,
        intake: Intake | None,
        runs: Runs,
        read_file: Callable[[str], str],
        approve: Callable[[str], bool] | None = None,
        thinks: bool = False,
    ) -> None:
        self._driver, self._chat = driver, driver.chat
        self._intake, self._thinks = intake, thinks
        self._runs, self._read_file, self._approve = runs, read_file, approve
        self._faults, self._introduced = 0, False

    def join(self, kit: Kit) -> None:
        kit.instructions.append(ROUTINE)
        kit.tools += [
            RepeatableTool(
                "next_batch",
                "Save your state, release the batch shown, and show the next.",
                {"state": str},
                self._next_batch,
                optional=("state",),
                any_json=("state",),
            ),
            RepeatableTool(
                "reduce",
                "Apply a Python script to the whole stream. Call it with no script to see how.",
                {"script": str, "query": str},
                self._reduce,
                optional=("script", "query"),
            ),
        ]
        kit.before_step.append(self._introduce)
        kit.after_step.append(self._warn_if_left)
        if self._thinks:
            kit.thinking = self._needs_thought

    def _introduce(self, step: int) -> None:
        """A small model does not find the first move by itself."""
        if step == 1 and not self._introduced and self._fetch(until=0):
            self._introduced, reduction = True, Reduction(self._driver.chat, self._runs)
            advice = _PROSE if kinds.is_prose(reduction.sample()) else _contract(reduction)
            self._driver.commit("advice", lambda edit: record.remark(edit, advice))

    # A portion at a time

    def _next_batch(self, state: str = "") -> Result:
        driver = self._driver
        saved = driver.commit("release", partial(_release, unescape(state).strip()))
        self._fetch(until=time.monotonic() + _SECONDS_A_CALL)
        if driver.commit("show", batches.show):
            return Result(f"{saved}{self._progress()} The next batch is shown below.", waiting=True)
        return self._ending(saved, "next_batch")

    def _needs_thought(self) -> bool:
        """A routine batch does not."""
        with self._chat.log() as log:
            return not batches.on_show(self._chat.window(log))

    # With a script

    def _reduce(self, script: str = "", query: str = "") -> Result:
        until = time.monotonic() + _SECONDS_A_CALL
        reduction = Reduction(self._driver.chat, self._runs)
        if not self._fetch(until) and not reduction.reached:
            return self._ending("", "reduce")
        if not (script := script.strip()):
            return Result(_contract(reduction))
        script = unescape(script) if "\n" in script else self._read_file(script)
        try:
            plan = self._plan(reduction.plan, script, unescape(query).strip())
            stream = Stream(self._chat, plan, self._runs, None, Watcher(), as_prose=False)
            stream.work(final=self._ended)
            while not self._must_return(until) and self._fetch(until):
                stream.work(final=self._ended)
            if self._is_over():
                stream.finish()
        except Fault as fault:
            self._faults += 1
            if self._faults > _MOST_FAULTS:
                self._faults = 0
                self._driver.announce(Phase.STUCK, f"no script passed the checks: {fault}")
            advice = "That part was not applied. Call reduce with a corrected script."
            if not query:
                advice = _contract(reduction)
            return Result(f"Error: {fault}\n{advice}", failed=True)
        self._faults = 0
        done = account.summary(stream.reduction.plan, stream.reduction.totals)
        return self._ending(f"{_corrected(stream.changes)}{done} ", "reduce")

    def _plan(self, old: Plan, script: str, second: str) -> Plan:
        if script == old.script:
            return old
        if not reducer.takes_rows(script):  # A self-test would be the model marking its own work.
            raise Fault("the script has no function update(state, row)")
        if second in ("", script.strip()):
            raise Fault("nothing checks that script: give a `query` too")
        if self._approve and not self._approve(f"{script}\n{second}"):
            raise InvalidInput("the user did not let this script run")
        return Plan(script, second=second, by_model=True)

    # The source

    @property
    def _ended(self) -> bool:
        return not self._intake or self._intake.source.ended

    def _unread(self) -> int:
        with self._chat.log() as log:
            return stored.delivered(log) - stored.released(log)

    def _is_over(self) -> bool:
        return self._ended and not self._unread()

    def _fetch(self, until: float) -> bool:
        """Wait for something to work on, and say whether it came."""
        while self._intake and not (self._unread() or self._ended):
            if not self._intake.fetch() and self._must_return(until):
                break
        return bool(self._unread())

    def _must_return(self, until: float) -> bool:
        driver = self._driver
        return time.monotonic() > until or driver.must_end() or driver.paused() or driver.has_mail()

    def _progress(self) -> str:
        with self._chat.log() as log:
            applied = stored.released(log)
        return f"{applied} characters of the stream are applied."

    def _ending(self, done: str, tool: str) -> Result:
        if self._is_over():
            return Result(f"{done}The stream has ended, and all of it is applied to the state.")
        return Result(f"{done}{self._progress()} Call {tool} again for more.", waiting=True)

    def _warn_if_left(self, step: int) -> None:
        if self._driver.state() is Phase.DONE and not self._is_over():
            self._driver.notify(f"it finished before the stream's end: {self._progress()}")


def _release(text: str, edit: Edit) -> str:
    """Release just what the model was sent, which its receipt shows."""
    commit, old = edit.commit, state.current(edit.window)
    if old and not isinstance(old.value, str):
        raise InvalidInput("a script keeps this state: call reduce to go on")
    seen = batches.seen(receipts.rebuild(commit, commit.last(schema.receipts, "message")).prompt)
    if seen is None:
        if text and not batches.on_show(edit.window):
            state.save(edit.window, text)
        return ""
    if not text:
        raise InvalidInput("first apply the batch that is shown: give the whole new `state`")
    if not (seen.stop == stored.released(commit) and old and old.value == text):
        batches.release(edit, seen, text)
    return "Saved. "


def _contract(reduction: Reduction) -> str:
    lines = reduction.sample()
    try:
        layout = fields.layout_of(lines)
    except InvalidInput:  # The first line may be a header. The script's field names will tell.
        layout = fields.layout_of(lines, header=False)
    records = layout.records(lines)
    return _CONTRACT.format(
        rows=Sampler(layout, records, " ".join(layout.known)).table() if records else "(none)"
    )


def _corrected(changes: list[Correction]) -> str:
    listed = "".join(f"\n{c.name}: {c.before} -> {c.after}" for c in changes[:_MOST_CHANGES])
    return f"The replay changed {len(changes)} totals:{listed}\n" if changes else ""
