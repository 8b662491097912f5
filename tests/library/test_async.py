import asyncio
import threading

import pytest

import fanfold
from fanfold.models import Delta, ScriptedModel
from support.fake_servers import FakeOpenAI, chunk, events


def test_deltas_arrive_on_the_loop_and_then_the_reply(chat):
    async def main():
        heard = []

        async def hear(delta):
            heard.append((delta.text, threading.current_thread()))

        model = ScriptedModel(["One two.", "Three."])
        reply = await fanfold.ask_async(chat, "Count.", model, on_delta=hear)
        return heard, reply, [item async for item in fanfold.stream(chat, "More.", model)]

    heard, reply, (delta, last) = asyncio.run(main())
    assert heard == [(text, threading.current_thread()) for text in ("One", " two.")]
    assert chat.receipt(reply.id).prompt.messages == reply.prompt.messages
    assert (delta, last.text, last.id) == (Delta("Three."), "Three.", 4)


def test_the_loop_runs_while_the_store_is_busy(chat):
    async def main():
        with chat.database.writing():  # On the loop's thread, so a blocking turn would deadlock.
            turn = asyncio.create_task(fanfold.ask_async(chat, "Hi.", ScriptedModel(["Hello."])))
            await asyncio.sleep(0.02)
            assert not turn.done()
        return await turn

    assert asyncio.run(main()).text == "Hello."


@pytest.mark.parametrize("begun", ["", "So far"])
def test_cancelling_leaves_a_silent_server_and_keeps_what_had_come(chat, begun):
    release, asked = threading.Event(), threading.Event()

    def stalled():
        yield chunk(content=begun)
        asked.set()
        release.wait(60)

    async def main(model):
        heard = asyncio.Event()
        turn = asyncio.create_task(
            fanfold.ask_async(chat, "Hi.", model, on_delta=lambda _: heard.set())
        )
        await (heard.wait() if begun else asyncio.to_thread(asked.wait))
        turn.cancel()
        with pytest.raises(asyncio.CancelledError):
            await turn

    with (
        FakeOpenAI(events(stalled())) as server,
        fanfold.models.load("openai:test", base_url=server.url) as model,
    ):
        asyncio.run(main(model))
        release.set()
    assert [message.text for message in chat] == ["Hi.", *filter(None, [begun])]


def test_a_failure_is_raised_to_the_caller(chat):
    with pytest.raises(fanfold.ModelError, match="no reply left"):
        asyncio.run(fanfold.ask_async(chat, "Hi.", ScriptedModel()))
