"""Each real framework runs one story: a fact, a tool loop larger than the budget, a question."""

import asyncio

import pytest

import fanfold
from fanfold.window import estimate

FACT, TASK, QUESTION = "My spare key is under the blue pot.", "Read the pages.", "Where is my key?"
SYSTEM, PAGES, BUDGET = "Be brief.", 12, 1300


@pytest.fixture(autouse=True)
def room_for_tools(chat):
    chat.set_budget(BUDGET)


def read_page(number: int) -> str:
    """Read a page."""
    return f"Page {number}. " + " ".join(f"Row {n} holds {n * number}." for n in range(20))


def script():
    """The model's replies: text, or the pages that it calls for at once."""
    return iter(["Noted.", *([n, n + 1] for n in range(0, PAGES, 2)), "Done.", "Under the pot."])


def check(chat, sent):
    """`sent` has each request as its text, and the ids of its calls and of its results."""
    for text, calls, results in sent:
        assert calls == results
        assert estimate(text) <= BUDGET
        assert text.count(SYSTEM) == 1
    assert all(TASK in text for text, _, _ in sent[1:-1])
    assert read_page(PAGES - 1) in sent[-2][0]
    assert read_page(0) not in sent[-2][0]
    assert "blue pot" in sent[-1][0]
    assert chat.status().folds
    logged = chat.messages(abandoned=True)
    assert [m.text for m in logged if m.role == "user"] == [FACT, TASK, QUESTION]
    assert [m.text for m in logged if m.role == "tool"] == [*map(read_page, range(PAGES))]
    replies = [m for m in logged if m.role == "assistant"]
    assert len(replies) == len(sent) == 9
    assert "blue pot" in str(chat.receipt(replies[-1].id).prompt.messages)
    assert "read_page" in str(chat.receipt(replies[1].id).prompt.tools)


@pytest.mark.parametrize("is_async", [False, True])
def test_langchain(chat, is_async):
    from langchain.agents import create_agent
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    from fanfold.adapters.langchain import FanfoldMiddleware

    replies, sent = script(), []

    class Scripted(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, *others, **options):
            calls = [call["id"] for m in messages for call in getattr(m, "tool_calls", ())]
            results = [m.tool_call_id for m in messages if m.type == "tool"]
            sent.append(("\n".join(m.text for m in messages), calls, results))
            step, usage = next(replies), {"input_tokens": 7, "output_tokens": 2, "total_tokens": 9}
            text, pages = (step, []) if isinstance(step, str) else ("", step)
            calls = [{"id": f"c{n}", "name": "read_page", "args": {"number": n}} for n in pages]
            reply = AIMessage(text, tool_calls=calls, usage_metadata=usage)
            return ChatResult(generations=[ChatGeneration(message=reply)])

    tools = [read_page, *fanfold.Tools(chat).functions]
    middleware = [FanfoldMiddleware((lambda request: chat) if is_async else chat)]
    agent, history = (
        create_agent(Scripted(), tools, system_prompt=SYSTEM, middleware=middleware),
        [],
    )
    for text in (FACT, TASK, QUESTION):
        state = {"messages": [*history, text]}
        if is_async:
            history = asyncio.run(agent.ainvoke(state))["messages"]
        else:
            history = list(agent.stream(state, stream_mode="values"))[-1]["messages"]
    check(chat, sent)
    assert len(history) == chat.status().messages
    assert chat.receipt(2).usage["prompt_tokens"] == 7


def test_pydantic_ai(chat):
    from pydantic_ai import Agent, BinaryContent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from fanfold.adapters.pydantic_ai import Fanfold

    replies, sent, last = script(), [], []

    def respond(messages, info):
        last[:] = parts = [part for message in messages for part in message.parts]
        ids = [
            [p.tool_call_id for p in parts if p.part_kind == k]
            for k in ("tool-call", "tool-return")
        ]
        sent.append(
            ("\n".join([info.instructions, *(str(getattr(p, "content", "")) for p in parts)]), *ids)
        )
        if isinstance(step := next(replies, "A picture."), str):
            return ModelResponse([TextPart(step)])
        return ModelResponse([ToolCallPart("read_page", {"number": n}, f"c{n}") for n in step])

    agent = Agent(
        FunctionModel(respond), instructions=SYSTEM, tools=[read_page], capabilities=[Fanfold(chat)]
    )
    history = []
    for text in (FACT, TASK, QUESTION):
        history = asyncio.run(agent.run(text, message_history=history)).all_messages()
    check(chat, sent)
    assert read_page(0) in str(history)
    assert chat.receipt(2).usage["prompt_tokens"]

    chat.set_budget(3000)
    picture = BinaryContent(b"\x89PNG", media_type="image/png")
    asyncio.run(agent.run(["What is this?", picture]))  # With no history, the conversation goes on.
    assert picture in last[-1].content
    assert QUESTION in sent[-1][0]


def agents_story(chat, streams, fits):
    from agents import Agent, RunConfig, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from fanfold.adapters.openai_agents import FanfoldSession

    model = ScriptedModel(
        [assistant_message(step)]
        if isinstance(step, str)
        else [function_call("read_page", {"number": n}, call_id=f"c{n}") for n in step]
        for step in script()
    )
    agent = Agent("reader", instructions=SYSTEM, model=model, tools=[function_tool(read_page)])

    async def main():
        for text in (FACT, TASK, QUESTION):
            session = FanfoldSession(chat)
            config = RunConfig(
                tracing_disabled=True, call_model_input_filter=session.fit if fits else None
            )
            if streams:
                run = Runner.run_streamed(agent, text, session=session, run_config=config)
                assert [event async for event in run.stream_events()]
            else:
                await Runner.run(agent, text, session=session, run_config=config)

    asyncio.run(main())
    return [
        (
            "\n".join(
                [
                    call.system_instructions,
                    *(str(i.get("content", i.get("output", ""))) for i in call.input),
                ]
            ),
            *(
                [i["call_id"] for i in call.input if i.get("type") == kind]
                for kind in ("function_call", "function_call_output")
            ),
        )
        for call in model.calls
    ]


@pytest.mark.parametrize("streams", [False, True])
def test_openai_agents(chat, streams):
    check(chat, agents_story(chat, streams, fits=True))


def test_an_agents_session_alone_fits_each_run(chat):
    from fanfold.adapters.openai_agents import FanfoldSession

    text, calls, results = agents_story(chat, streams=False, fits=False)[-1]
    assert (calls, estimate(text) <= BUDGET, chat.status().messages) == (results, True, 24)

    async def main(session):
        calls = [
            {"type": "function_call", "call_id": n, "name": "f", "arguments": "{}"} for n in "ab"
        ]
        await session.add_items(calls)
        assert await session.pop_item() == calls[1]
        assert await session.get_items(limit=1) == calls[:1]
        await session.clear_session()
        return await session.get_items(), await session.pop_item()

    assert asyncio.run(main(FanfoldSession(chat))) == ([], None)
