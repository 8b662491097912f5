"""What the services say and send, in the words of their own source, documentation or reports."""

import pytest

from fanfold.errors import ContextOverflow, ModelError
from support.fake_servers import (
    FakeAnthropic,
    FakeOpenAI,
    FakeOpenRouter,
    Response,
    chunk,
    error,
    events,
)

TOOLS = [{"type": "function", "function": {"name": "look"}}]
NO_TOOLS_WITH_EFFORT = (
    "Function tools with reasoning_effort are not supported for gpt-6 in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
)
BETWEEN_TOOLS = 'To turn thinking off, send "thinking": {"type": "between_tools"} instead.'
ALWAYS_THINKS = '"thinking.type.disabled" is not supported for this model.'


@pytest.mark.parametrize(
    ("kind", "server", "thinking", "complaint", "field", "instead"),
    [
        ("openai", FakeOpenAI, None, NO_TOOLS_WITH_EFFORT, "reasoning_effort", "none"),
        ("ollama", FakeOpenAI, True, '"test" does not support thinking', "reasoning_effort", None),
        ("openrouter", FakeOpenRouter, False, "Reasoning is mandatory", "reasoning", None),
        ("anthropic", FakeAnthropic, False, BETWEEN_TOOLS, "thinking", {"type": "between_tools"}),
        ("anthropic", FakeAnthropic, False, ALWAYS_THINKS, "thinking", None),
    ],
)
def test_a_refusal_is_heeded(connect, ask, kind, server, thinking, complaint, field, instead):
    model = connect(server := server(error(400, complaint)), f"{kind}:test")
    for _ in range(2):
        ask(model, tools=TOOLS, thinking=thinking)
    assert [request.get(field) for request in server.requests[1:]] == [instead, instead]


def test_a_model_that_cannot_stop_thinking_is_still_asked_to_think(connect, ask):
    model = connect(server := FakeAnthropic(error(400, ALWAYS_THINKS)), "anthropic:test")
    ask(model, thinking=False)
    ask(model, thinking=True)
    assert server.requests[-1]["thinking"] == {"type": "adaptive"}


def test_a_remedy_that_never_helps_is_given_up(connect, ask):
    server = FakeOpenAI(default=error(400, NO_TOOLS_WITH_EFFORT))
    with pytest.raises(ModelError, match="Function tools"):
        ask(connect(server), tools=TOOLS, thinking=True)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("complaint", "sizes"),
    [
        ("Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)", (15028, 7424)),
        ("Please reduce the length of the messages or completion.", (None, None)),
        (
            "This model's maximum context length is 512 tokens. However, you requested 64 output "
            "tokens and your prompt contains at least 449 input tokens",
            (449, 512),
        ),
    ],
)
def test_more_ways_to_say_too_long(connect, ask, complaint, sizes):
    with pytest.raises(ContextOverflow) as caught:
        ask(connect(FakeOpenAI(Response({"error": complaint}, 400))))
    assert (caught.value.prompt_tokens, caught.value.window) == sizes


def test_the_server_may_say_whether_to_retry(connect, ask):
    told = (
        error(409, "Soon", {"x-should-retry": "true"}),
        error(500, "No", {"x-should-retry": "false"}),
    )
    with pytest.raises(ModelError, match="HTTP 500: No"):
        ask(connect(FakeOpenAI(*told)))


def test_with_ones_own_key_the_providers_bill_counts_beside_openrouters_fee(connect, ask):
    usage = {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5.0}}
    server = FakeOpenRouter(events([chunk("stop", content="Hi") | {"usage": usage}]))
    assert ask(connect(server, "openrouter:test")).usage.cost == 5.25


def test_the_worst_case_allows_for_openrouters_dearer_tiers(connect):
    long = {"min_prompt_tokens": 100, "prompt": "5"}
    server = FakeOpenRouter(pricing={"prompt": "1", "completion": "2", "overrides": [long]})
    assert connect(server, "openrouter:test").worst_case(200, 1) == 1002


def whole(stop_reason, **usage):
    content = [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]
    return Response(
        {"type": "message", "content": content, "stop_reason": stop_reason, "usage": usage}
    )


def test_an_hours_cache_costs_twice_the_prompt(connect, ask):
    lasting = {"ephemeral_1h_input_tokens": 1000}
    plain = whole("tool_use", input_tokens=1000)
    cached = whole("tool_use", cache_creation_input_tokens=1000, cache_creation=lasting)
    model = connect(FakeAnthropic(plain, cached), "anthropic:claude-haiku-4-5")
    assert ask(model).usage.cost * 2 == pytest.approx(ask(model).usage.cost)


def test_calls_that_break_their_schema_are_not_passed_on(connect, ask):
    with pytest.raises(ModelError, match="does not match its schema"):
        ask(connect(FakeAnthropic(whole("schema_enforcement_failed")), "anthropic:test"))
