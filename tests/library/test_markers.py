"""A marker for text that was left out must not reach a program's tools."""

import asyncio
import json

import pytest

import fanfold
from fanfold.models import ScriptedModel
from fanfold.text.markup import GAP
from support.talk import calls, chatter

COPY = json.dumps({"text": f"def a(): ...\n{GAP}\n"})


@pytest.mark.parametrize("is_async", [False, True])
def test_ask_refuses_a_call_that_copies_one(chat, is_async):
    chat.set_budget(600)
    chat.extend(chatter(100))
    model = ScriptedModel([calls("a", arguments=COPY)])
    with pytest.raises(fanfold.ModelError, match="copies a marker"):
        asyncio.run(fanfold.ask_async(chat, "Go.", model)) if is_async else fanfold.ask(
            chat, "Go.", model
        )
    assert chat.messages()[-1].text == "Go."


def test_the_agents_sdk_does_not_run_such_a_call(chat):
    import agents
    import openai

    from fanfold.adapters.openai_agents import FanfoldSession
    from support.proxied import Upstream

    written = []

    def bash(text: str) -> str:
        """Write a file."""
        written.append(text)
        return "Written."

    script = [calls("a", arguments=COPY), calls("b", arguments='{"text": "whole"}'), "Done."]
    with Upstream(*script) as upstream:
        client = openai.AsyncOpenAI(base_url=upstream.url, api_key="none")
        model = agents.OpenAIChatCompletionsModel("test", client)
        agent = agents.Agent("a", model=model, tools=[agents.function_tool(bash)])
        session = FanfoldSession(chat)
        config = agents.RunConfig(call_model_input_filter=session.fit, tracing_disabled=True)
        asyncio.run(agents.Runner.run(agent, "Go.", session=session, run_config=config))
    assert written == ["whole"]
    assert "copies a marker" in upstream.last
    assert len(agent.tools[0].tool_input_guardrails) == 1


def test_plain_talk_that_echoes_one_goes_on(chat):
    chat.set_budget(600)
    chat.extend(chatter(100))
    assert fanfold.ask(chat, "Go.", ScriptedModel([GAP])).text == GAP
