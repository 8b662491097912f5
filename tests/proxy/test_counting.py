"""Sizes come from what the server reports, and so does what its cache needs."""

import json
import random
from os.path import commonprefix

import pytest

import fanfold
from fanfold.conversation.conversation import parse
from fanfold.models import Completion, ScriptedModel, Usage
from fanfold.window import rates
from support.proxied import Upstream, reply_to, size_of
from support.sdks import BASH
from support.talk import assistant, calls, chatter, result, user

TOOLS = [{"type": "function", "function": BASH}]


def code(seed, lines=25):
    names = random.Random(seed).choices(("total", "items", "price", "cart", "order"), k=lines)
    return "\n".join(f"        {name}_{seed} = compute({name}, 1)" for name in names)


def shared_start(texts):
    return len(commonprefix(texts))  # noqa: RUF071


def work(client, upstream, steps):
    history = [user("Go.")]
    for step in range(steps):
        upstream.replies.append(calls(f"c{step}"))
        history += [reply_to(client, history, tools=TOOLS), result(f"c{step}", code(step))]


def test_prompts_come_near_the_budget_without_a_tokenizer(sqlite, connect):
    with Upstream(window=5000) as upstream:
        work(connect(sqlite, upstream, budget=4000), upstream, 40)
    assert 3700 < max(map(size_of, upstream.requests)) <= 4000
    assert not upstream.refusals


def test_what_was_learned_serves_another_conversation_after_a_restart(tmp_path):
    def answer(request):
        tokens = len(json.dumps(request.messages)) // 5
        return Completion(parse(assistant("Fine.")), "stop", Usage(prompt_tokens=tokens))

    def overshoot(name, seed):
        with fanfold.open(tmp_path / "log.db") as store:
            chat = store.conversation(name, budget=6000)
            reply = fanfold.ask(chat, code(seed, 100), ScriptedModel(answer))
        return reply.prompt.tokens / reply.usage.prompt_tokens

    first, *_, last = (overshoot(f"chat-{seed}", seed) for seed in range(5))
    assert first > 1.7
    assert 1 < last < 1.35


def test_a_count_that_leaves_out_the_cache_does_not_shrink_the_window(sqlite):
    seen = [""]

    def answer(request):
        seen.append(json.dumps(request.messages))
        new = len(seen[-1]) - shared_start(seen[-2:])
        return Completion(parse(assistant("Fine.")), "stop", Usage(prompt_tokens=new // 4))

    chat, model = sqlite.conversation("c", budget=4000), ScriptedModel(answer)
    replies = [fanfold.ask(chat, code(step), model) for step in range(30)]
    assert max(map(len, seen)) // 4 <= 4000
    assert [reply.notices for reply in replies] == [()] * 30


def test_a_new_script_teaches_its_own_rate_and_leaves_the_others():
    first = rates.Belief.unpacked(None)
    chinese, english = rates.tally("你好世界" * 300), rates.tally(code(1, 100))
    taught = rates.Belief.unpacked(first.after(chinese, 800, 0).after(chinese, 800, 0).packed())
    assert rates.tokens(taught.rates, chinese) == pytest.approx(800, rel=0.15)
    before = rates.tokens(first.rates, english)
    assert rates.tokens(taught.rates, english) == pytest.approx(before, rel=0.02)


@pytest.mark.parametrize("cache", ["any prefix", "whole prompts", "none"])
def test_recall_is_kept_only_where_removing_it_loses_the_cache(sqlite, cache):
    seen = [""]

    def answer(request):
        seen.append("".join(message["content"] for message in request.messages))
        same = shared_start(seen[-2:])
        resumes = {"any prefix": True, "whole prompts": same == len(seen[-2]), "none": False}[cache]
        usage = Usage(prompt_tokens=len(seen[-1]) // 4, cached_tokens=same // 4 * resumes)
        return Completion(parse(assistant("Fine.")), "stop", usage)

    chat, model = sqlite.conversation("c", budget=8000), ScriptedModel(answer, window=16_000)
    chat.extend(chatter(600))
    for word in ("river", "garden", "castle", "violin", "rocket", "candle") * 2:
        reply = fanfold.ask(chat, f"What did we say about the {word}?", model)
        assert reply.prompt.tail
    assert chat.settings().keeps_recall == (cache == "whole prompts")
    assert bool(reply.usage.cached_tokens) == (cache != "none")
