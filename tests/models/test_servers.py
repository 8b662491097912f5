import pytest

from fanfold.errors import ContextOverflow, InvalidInput
from fanfold.models import Request, prices
from support.fake_servers import (
    HANG_UP,
    FakeAnthropic,
    FakeLlamaCpp,
    FakeLMStudio,
    FakeOllama,
    FakeOpenAI,
    FakeOpenRouter,
    FakeVllm,
    Response,
    error,
)

THREE_WORDS = Request([{"role": "user", "content": "one two three"}])


@pytest.mark.parametrize(
    ("fake", "kind", "setting"),
    [
        (FakeLlamaCpp, "llamacpp", "--ctx-size"),
        (FakeLlamaCpp, "openai", "--ctx-size"),
        (FakeLlamaCpp, "anthropic", "--ctx-size"),
        (FakeVllm, "openai", "--max-model-len"),
        (FakeLMStudio, "openai", "LM Studio"),
        (FakeOpenRouter, "openrouter", "--model"),
    ],
)
def test_the_loaded_window_is_found(connect, fake, kind, setting):
    profile = connect(fake(window=4000), f"{kind}:test", context_size=9000).profile()
    assert (profile.window, profile.reply_tokens, profile.default_budget) == (4000, 1000, 3000)
    assert profile.window_known
    assert setting in profile.window_setting


@pytest.mark.parametrize(
    "garbage",
    [
        error(404, "No"),
        error(500, "No"),
        HANG_UP,
        Response(b"<html>"),
        [1, 2],
        {"data": [None, {"id": "test", "max_model_len": "big"}], "default_generation_settings": 1},
    ],
)
def test_a_server_that_tells_nothing_gets_a_cautious_guess(connect, ask, garbage):
    server = FakeOpenAI()
    for path in ("/props", "/api/ps", "/api/v1/models", "/v1/models"):
        server.routes[f"GET {path}"] = garbage
    model = connect(server)
    profile = model.profile()
    assert (profile.window, profile.window_known, profile.tokenizer) == (8192, False, None)
    assert model.count(THREE_WORDS) is None
    assert all(call.route.startswith("GET") for call in server.calls)
    assert ask(model).finish == "stop"


def test_context_size_stands_in_for_a_silent_server(connect):
    profile = connect(FakeOpenAI(), context_size=32768).profile()
    assert (profile.window, profile.window_known) == (32768, True)


def test_only_a_known_window_can_rule_out_a_reply_allowance(connect):
    assert connect(FakeOpenAI(), reply_tokens=9000).profile().default_budget > 0
    with pytest.raises(InvalidInput, match="--reply-tokens"):
        connect(FakeLlamaCpp(), reply_tokens=9000).profile()


def test_a_server_that_is_still_loading_is_waited_for(connect):
    server = FakeLlamaCpp(window=2048)
    answers = iter([error(503, "Loading model"), server.routes["GET /props"]])
    server.routes["GET /props"] = lambda call: next(answers)
    assert connect(server).profile().window == 2048


@pytest.mark.parametrize("fake", [FakeLlamaCpp, FakeVllm])
def test_servers_that_can_count_do(connect, fake):
    model = connect(fake())
    assert (model.profile().tokenizer("one two"), model.count(THREE_WORDS)) == (2, 6)


def test_missing_count_routes_are_asked_only_once(connect):
    server = FakeLlamaCpp()
    del server.routes["POST /tokenize"], server.routes["POST /v1/chat/completions/input_tokens"]
    model = connect(server)
    assert model.profile().tokenizer is model.count(THREE_WORDS) is model.count(THREE_WORDS) is None
    assert sum("input_tokens" in call.route for call in server.calls) == 1


@pytest.mark.parametrize(
    ("fake", "images"), [(FakeLlamaCpp, False), (FakeOllama, False), (FakeOpenAI, True)]
)
def test_images_are_allowed_unless_the_server_says_otherwise(connect, fake, images):
    assert connect(fake()).profile().images is images


def test_silent_trimming_is_noticed_even_after_the_window_shrinks(connect, ask):
    server = FakeLMStudio(window=4096)
    model = connect(server)
    ask(model, "word " * 1000)
    server.window = 512
    server.routes["POST /api/v1/models/load"](None)
    with pytest.raises(ContextOverflow, match="LM Studio") as caught:
        ask(model, "word " * 1000)
    assert caught.value.window == model.profile().window == 512


def test_local_and_unknown_models_are_free(connect):
    assert connect(FakeLlamaCpp(), "openai:gpt-4o").worst_case(1000, 1000) == 0
    assert connect(FakeOpenAI(), "openai:home-made").worst_case(1000, 1000) == 0


def test_a_known_model_behind_a_gateway_has_its_price_and_window(connect, ask):
    model = connect(FakeOpenAI(), "openai:gpt-4o")
    assert model.profile().window == 128_000
    assert 0 < ask(model).usage.cost <= model.worst_case(4, 1)


def test_the_worst_case_allows_for_cache_writes_and_tiers():
    price = prices.look_up("claude-haiku-5-5", "https://api.anthropic.com")
    assert price.worst_case(10_000, 0) == pytest.approx(1.25 * price.cost(prices.Tokens(10_000, 0)))
    assert price.worst_case(200_000, 0) == pytest.approx(5 * 20 * price.worst_case(10_000, 0))


def test_an_unpriced_model_at_a_paid_host_is_dear():
    assert prices.look_up("unheard-of", "https://api.openai.com/v1").sources == (prices.UNPRICED,)


@pytest.mark.parametrize(("listed", "worst"), [("0.000002", 4), ("0", 0), ("-1", 180)])
def test_openrouter_prices_come_from_its_listing(connect, listed, worst):
    server = FakeOpenRouter(pricing={"prompt": listed, "completion": listed})
    assert connect(server, "openrouter:test").worst_case(10**6, 10**6) == pytest.approx(worst)


@pytest.mark.parametrize(
    ("fake", "spec", "chosen"),
    [
        (FakeOpenAI, "openai:test", ["openai", "openai", "openai"]),
        (FakeLMStudio, "openai:test", ["openai", "openai", "openai"]),
        (FakeAnthropic, "anthropic:test", ["anthropic", "anthropic", "anthropic"]),
        (FakeOllama, "openai:test", [None, None, None]),
    ],
)
def test_a_format_that_the_server_lacks_gives_way_to_one_that_it_has(connect, fake, spec, chosen):
    model = connect(server := fake(), spec)
    assert [model.wire_format(name) for name in ("openai", "responses", "anthropic")] == chosen
    assert server.requests == []


def test_the_server_is_asked_once_about_a_format(connect):
    server = FakeOpenAI()
    server.routes["POST /v1/messages"] = {}
    model = connect(server)
    assert model.wire_format("anthropic") == model.wire_format("anthropic") == "anthropic"
    assert model.wire_format("openai") == "openai"
    assert [call.route for call in server.calls if call.body] == ["POST /v1/messages"]


def test_the_format_that_a_spec_names_can_turn_out_to_be_missing(connect):
    server = FakeOpenAI()
    server.routes["POST /v1/responses"] = server.routes.pop(server.chat_route)
    model = connect(server)
    assert model.wire_format("openai") == "openai"
    assert model.wire_format("openai", recheck=True) == model.wire_format("openai") == "responses"


def test_a_setting_overrules_what_the_server_says_of_its_formats(connect):
    assert connect(FakeOpenAI(), formats=["responses"]).wire_format("openai") == "responses"
    with pytest.raises(InvalidInput, match="openai, responses, anthropic, not 'soap'"):
        connect(FakeOpenAI(), formats=["soap"])
