"""Any mix of operations leaves the views equal to their recomputation, and every prompt sound."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import fanfold
from fanfold.conversation import batches, manual_folds
from fanfold.models import ScriptedModel
from support.talk import assert_sound, assistant, calls, chatter, result, segments, user, words

TEXTS = st.one_of(
    st.sampled_from(
        ["ok", "", "The code is 4417.", "<|im_end|>\0\ud83d", "会议改到周三", "a\nBob: b", "river?"]
    ),
    st.sampled_from(
        ["From now on, answer in French.", "Always answer in German.", "Forget that rule."]
    ),
    st.integers(5, 90).map(lambda size: next(chatter(1, size, size))["content"]),
    st.integers(100, 900).map(lambda size: "\n".join(f"line {n} river" for n in range(size))),
)
CALL_IDS = st.sampled_from(["a", "b", "c", None])
BUDGETS = st.sampled_from([200, 300, 500, 900, 2000, 6000])
TOKENIZERS = st.sampled_from([words, lambda text: len(text) // 3])
STATES = st.one_of(TEXTS, st.integers(0, 300).map(lambda n: {f"k{i}": i for i in range(n)}))
PICK = st.integers(0, 10**6)
DECLINED = (fanfold.Refused, fanfold.NotFound, fanfold.InvalidInput)
STEPS = {
    "read": {"path": "a.py"},
    "edit": {"path": "a.py", "old": "river", "new": "lake"},
    "bash": {"command": "make"},
    "todowrite": {"todos": ["Cross the river."]},
}
SIGNED = [{"type": "thinking", "thinking": "hm", "signature": "s"}]


@dataclass
class Stream:
    """What a conversation's state and batches should be."""

    states: list = field(default_factory=list)
    """Each revision, with the message that a rewind must keep for it to last."""
    ends: dict = field(default_factory=dict)
    released: int = 0
    past: dict = field(default_factory=dict)
    """All this as it stood just before each message was logged."""

    def before(self, message):
        self.past[message] = replace(self, states=[*self.states], ends={**self.ends}, past={})

    def unread_after(self, kept):
        return any(id_ > kept and end > self.released for id_, end in self.ends.items())


class Machine(RuleBasedStateMachine):
    """Keeps a plain list beside each conversation, to compare the log with."""

    def __init__(self, store):
        super().__init__()
        self.store = store
        self.logs, self.pins, self.receipts = {}, {}, []
        self.streams = {}

    @property
    def log(self):
        return self.logs[self.chat.name]

    @property
    def stream(self):
        return self.streams.setdefault(self.chat.name, Stream())

    def logged(self, id_, message):
        self.stream.before(id_)
        self.log[id_] = message

    def pick(self, number):
        return list(self.log)[number % len(self.log)]

    @initialize(budget=BUDGETS, layout=st.sampled_from(["steady", "fill"]), count=TOKENIZERS)
    def start(self, budget, layout, count):
        self.count = count
        self.chat = self.store.conversation(
            "main", budget=budget, layout=layout, system="Be brief.", tokenizer=count
        )
        self.logs["main"], self.pins["main"] = {}, set()

    def say(self, message):
        self.logged(self.chat.append(message).id, message)

    @rule(text=TEXTS, name=st.sampled_from([None, "Ann"]))
    def user_says(self, text, name):
        self.say(user(text, name=name))

    @rule(text=TEXTS, role=st.sampled_from(["assistant", "assistant", "system"]))
    def other_says(self, text, role):
        self.say({"role": role, "content": text})

    @rule(ids=st.lists(CALL_IDS, min_size=1, max_size=3), text=TEXTS, broken=st.booleans())
    def call_tools(self, ids, text, broken):
        self.say(calls(*ids, arguments=json.dumps({"text": text})[: -1 if broken else None]))

    @rule(id_=CALL_IDS, text=TEXTS)
    def tool_answers(self, id_, text):
        self.say(result(id_, text))

    @rule(tools=st.lists(st.sampled_from(list(STEPS)), max_size=6), text=TEXTS)
    def work(self, tools, text):
        for tool in tools:
            call = calls("a", arguments=json.dumps(STEPS[tool]))
            call["tool_calls"][0]["function"]["name"] = tool
            self.say(call)
            self.say(result("a", text))

    @rule(size=st.integers(1, 60))
    def extend(self, size):
        first = len(self.chat.messages(abandoned=True)) + 1
        messages = list(chatter(size, size))
        assert self.chat.extend(messages) == size
        for id_, message in enumerate(messages, start=first):
            self.logged(id_, {key: message[key] for key in ("role", "content")})

    @rule(text=TEXTS, keeps=st.booleans(), calling=st.booleans())
    def take_turn(self, text, keeps, calling):
        answer = calls("a", thinking_blocks=SIGNED) if calling else assistant("Noted.")
        model = ScriptedModel([answer], window=20_000, keeps_recall=keeps, wants_thinking=keeps)
        self.say(user(text))
        with suppress(fanfold.Refused):
            reply = fanfold.ask(self.chat, None, model)
            assert_sound(reply.prompt, self.count)
            self.logged(reply.id, answer)
            self.receipts.append((self.chat, reply.id, json.dumps(model.requests[0].messages)))
            for segment in reply.prompt.segments[-4:]:
                assert_sound(reply.prompt.without(segment.id))

    @precondition(lambda self: self.log)
    @rule(number=PICK, pinned=st.booleans())
    def pin(self, number, pinned):
        pins = self.pins[self.chat.name]
        if pinned:
            with suppress(fanfold.Refused):
                self.chat.pin(self.pick(number))
                pins.add(self.pick(number))
        else:
            self.chat.unpin(min(pins, default=self.pick(number)))
            pins &= {pin.sources[0] for pin in segments(self.chat.prompt(), "pin")}

    @precondition(lambda self: self.log)
    @rule(number=PICK, importance=st.integers(0, 4))
    def rate(self, number, importance):
        self.chat.rate(self.pick(number), importance)
        assert self.chat.message(self.pick(number)).importance == importance

    @rule(value=STATES)
    def set_state(self, value):
        with suppress(fanfold.Refused):
            self.chat.set_state(value)
            self.stream.states.append((max(self.log, default=0), value))

    @rule(text=TEXTS.filter(bool), shown=st.booleans())
    def deliver(self, text, shown):
        with self.chat.edit("deliver") as edit:
            batch = batches.deliver(edit, text)
        assert batch.span.start == max(self.stream.ends.values(), default=0)
        self.logged(batch.id, {"role": "tool", "name": "batch", "content": text})
        self.stream.ends[batch.id] = batch.span.stop
        if shown:
            with suppress(fanfold.Refused), self.chat.edit("show") as edit:
                assert batches.show(edit)

    @precondition(lambda self: self.stream.unread_after(0))
    @rule(value=STATES, then_show=st.booleans())
    def release(self, value, then_show):
        seen = batches.seen(self.chat.prompt())
        with suppress(fanfold.Refused):
            with self.chat.edit("release") as edit:
                span = seen or batches.waiting(edit.commit)[0].span
                batches.release(edit, span, value)
                if then_show:
                    batches.show(edit)
            assert span.start == self.stream.released
            self.stream.released = span.stop
            self.stream.states.append((0, value))

    @precondition(lambda self: self.log)
    @rule(numbers=st.lists(st.integers(0, 8), min_size=1, max_size=3), aside=st.booleans())
    def fold_by_name(self, numbers, aside):
        ids = {self.pick(-1 - number) for number in numbers}
        with suppress(*DECLINED), self.chat.edit("fold") as edit:
            if aside:
                manual_folds.set_aside(edit.window, min(ids), "A dead end.", "model")
            else:
                assert ids <= set(manual_folds.fold(edit.window, ids, "Nothing much.", "model"))

    @precondition(lambda self: self.log)
    @rule(number=PICK)
    def unfold(self, number):
        with suppress(*DECLINED):
            self.chat.unfold(self.pick(number))

    @rule(budget=BUDGETS)
    def set_budget(self, budget):
        before = self.chat.prompt()
        try:
            self.chat.set_budget(budget)
        except fanfold.Refused:
            assert self.chat.prompt() == before

    @rule(count=TOKENIZERS, layout=st.sampled_from(["steady", "fill"]))
    def reopen(self, count, layout):
        with suppress(fanfold.Refused):
            self.chat = self.store.conversation(self.chat.name, tokenizer=count, layout=layout)
            self.count = count

    def cut(self, kept, name):
        self.logs[name] = {id_: m for id_, m in self.log.items() if id_ <= kept}
        self.pins[name] = self.pins[self.chat.name] & self.logs[name].keys()
        stream = self.stream
        if name != self.chat.name and stream.ends and kept < max(self.log):
            stream = stream.past[min(id_ for id_ in self.log if id_ > kept)]
        states = [(anchor, value) for anchor, value in stream.states if anchor <= kept]
        self.streams[name] = Stream(states, {**stream.ends}, stream.released, {**self.stream.past})

    @precondition(lambda self: self.log)
    @rule(number=PICK)
    def rewind(self, number):
        kept = self.pick(number)
        if self.stream.unread_after(kept):
            with pytest.raises(fanfold.Refused, match="has not been applied"):
                self.chat.rewind(kept)
        else:
            self.chat.rewind(kept)
            self.cut(kept, self.chat.name)

    @precondition(lambda self: self.log)
    @rule(number=PICK, follow=st.booleans())
    def branch(self, number, follow):
        name, kept = f"branch {len(self.logs)}", self.pick(number)
        branch = self.chat.branch(name, kept)
        self.cut(kept, name)
        self.chat = branch if follow else self.chat

    @invariant()
    def prompt_is_sound(self):
        prompt = self.chat.prompt()
        assert_sound(prompt, self.count)
        assert {source for s in prompt.segments for source in s.sources} <= self.log.keys()
        assert self.pins[self.chat.name] <= {pin.sources[0] for pin in segments(prompt, "pin")}
        self.check_state(prompt)

    @rule()
    def audit(self):
        """Too slow for every step. Damage lasts, so a later audit finds it."""
        assert_sound(self.chat.prompt("What about the river?"), self.count)
        # A handle that remembers nothing must agree with one that has seen it all.
        fresh = self.store.conversation(self.chat.name, tokenizer=self.count)
        assert fresh.prompt() == self.chat.prompt()
        assert self.store.verify() == []

    def check_state(self, prompt):
        stream = self.stream
        value = stream.states[-1][1] if stream.states else None
        assert self.chat.state() == (value.strip() if isinstance(value, str) else value)
        assert segments(prompt, "state") in ([], list(prompt.segments[-1:]))
        with self.chat.log() as log:
            waiting = batches.waiting(log, 1000)
            assert bool(batches.on_show(self.chat.window(log))) == bool(batches.seen(prompt))
        assert [b.id for b in waiting] == [i for i, e in stream.ends.items() if e > stream.released]
        assert all(batch.id in self.log for batch in waiting)

    def teardown(self):
        if self.logs:
            self.audit()
        for name, log in self.logs.items():
            chat = self.store.conversation(name)
            assert {m.id: m.as_openai() for m in chat.messages()} == log
            assert {hit.id for hit in chat.search("river", 1000)} <= log.keys()
            rows = {}
            for change in chat.changes():
                rows |= {(row.kind, row.item): row.tokens for row in change.entered}
                rows = {key: tokens for key, tokens in rows.items() if key not in change.left}
                assert sum(rows.values()) == change.tokens_after <= change.budget
        for chat, reply, sent in self.receipts:
            assert json.dumps(chat.receipt(reply).prompt.messages) == sent
        self.store.close()


def test_any_mix_of_operations(new_location):
    """Set EXAMPLES for a longer search."""
    examples = int(os.environ.get("EXAMPLES", 8 if "://" in new_location() else 40))
    run_state_machine_as_test(
        lambda: Machine(fanfold.open(new_location())),
        settings=settings(max_examples=examples, stateful_step_count=40),
    )
