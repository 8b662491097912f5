"""Any mix of operations leaves the views equal to their recomputation, and every prompt sound."""

import json
import os
from contextlib import suppress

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
from fanfold.models import ScriptedModel
from talk import assert_sound, assistant, calls, chatter, result, segments, user, words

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
PICK = st.integers(0, 10**6)
SIGNED = [{"type": "thinking", "thinking": "hm", "signature": "s"}]


class Machine(RuleBasedStateMachine):
    """Keeps a plain list beside each conversation, to compare the log with."""

    def __init__(self, store):
        super().__init__()
        self.store = store
        self.logs, self.pins, self.receipts = {}, {}, []

    @property
    def log(self):
        return self.logs[self.chat.name]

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
        self.log[self.chat.append(message).id] = message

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

    @rule(size=st.integers(1, 60))
    def extend(self, size):
        first = len(self.chat.messages(abandoned=True)) + 1
        messages = list(chatter(size, size))
        assert self.chat.extend(messages) == size
        for id_, message in enumerate(messages, start=first):
            self.log[id_] = {key: message[key] for key in ("role", "content")}

    @rule(text=TEXTS, keeps=st.booleans(), calling=st.booleans())
    def take_turn(self, text, keeps, calling):
        answer = calls("a", thinking_blocks=SIGNED) if calling else assistant("Noted.")
        model = ScriptedModel([answer], window=20_000, keeps_recall=keeps, wants_thinking=keeps)
        self.say(user(text))
        with suppress(fanfold.Refused):
            reply = fanfold.ask(self.chat, None, model)
            assert_sound(reply.prompt, self.count)
            self.log[reply.id] = answer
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

    @precondition(lambda self: self.log)
    @rule(number=PICK)
    def rewind(self, number):
        kept = self.pick(number)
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
        assert_sound(self.chat.prompt("What about the river?"), self.count)
        assert {source for s in prompt.segments for source in s.sources} <= self.log.keys()
        assert self.pins[self.chat.name] <= {pin.sources[0] for pin in segments(prompt, "pin")}
        # A handle that remembers nothing must agree with one that has seen it all.
        assert self.store.conversation(self.chat.name, tokenizer=self.count).prompt() == prompt
        assert self.store.verify() == []

    def teardown(self):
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
    examples = int(os.environ.get("EXAMPLES", 6))
    run_state_machine_as_test(
        lambda: Machine(fanfold.open(new_location())),
        settings=settings(max_examples=examples, stateful_step_count=40),
    )
