"""Which server this is, and the window that it has really loaded.

Only the server that the user named is asked, and only with GETs until it has been recognised.
A model's trained maximum is not assumed to be its window. Any answer may be missing or garbage.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from fanfold.errors import ModelError
from fanfold.formats import number
from fanfold.message import Json
from fanfold.models import prices
from fanfold.models.base import OLLAMA_CLOUD, ModelSettings, Progress, Report
from fanfold.models.failures import Failure
from fanfold.models.http import PATIENCE, Transport
from fanfold.models.remote import Server

_TOKENIZE_TIMEOUT = 3.0  # Pages wait this long, and then show estimates.
# These answer 400 to a tool call that comes back without its reasoning.
_WANTS_THINKING = re.compile(r"deepseek|kimi|moonshot", re.IGNORECASE)
_RECURRENT = re.compile(r"\.(?:ssm|shortconv|wkv)\.")
_IN_CLOUD = re.compile(r":([\w.-]+-)?cloud$", re.IGNORECASE)
_ANOTHER_MODEL = "--model, to one with a larger window"


def examine(kind: str, model: str, http: Transport, settings: ModelSettings) -> Server:
    if kind == "openrouter" or http.host == "openrouter.ai":
        return _openrouter(model, http)
    if http.host == "api.openai.com":
        price = prices.look_up(model, http.url)
        return Server("openai", price=price, formats=("openai", "responses"))
    if kind == "ollama":
        # A gateway in front of Ollama may pass on only /v1.
        return _ollama(model, http, settings) or Server("compatible")
    if kind == "llamacpp":
        return _llamacpp(model, http) or Server("llamacpp", is_strict=True)
    return recognise(model, http, settings) or _listed(model, http)


def recognise(model: str, http: Transport, settings: ModelSettings) -> Server | None:
    """The servers that have routes of their own, outside /v1."""
    return (
        _llamacpp(model, http)
        or _ollama(model, http, settings)
        or _lmstudio(model, http, settings.report)
    )


def _llamacpp(model: str, http: Transport) -> Server | None:
    props = http.probe("/props")
    if props.get("role") == "router":  # It holds several models, and loads one when asked.
        props = http.probe(f"/props?model={quote(model, safe='')}", timeout=PATIENCE)
    window = number(_at(props, "default_generation_settings", "n_ctx"))
    if not window:
        return None
    plain = {"model": model, "add_special": False, "parse_special": False}
    return Server(
        "llamacpp",
        window,
        "llama-server's --ctx-size",
        images=_at(props, "modalities", "vision") is not False,
        tokenizer=_tokenizer(http, "content", plain),
        count_path="chat/completions/input_tokens",
        is_strict=True,
    )


def _ollama(model: str, http: Transport, settings: ModelSettings) -> Server | None:
    def loaded(running: Json) -> Json:
        name = _ollama_name(model)
        return _entry(running.get("models"), ("name", "model"), lambda n: _ollama_name(n) == name)

    running = http.probe("/api/ps")
    if "models" not in running and http.host != OLLAMA_CLOUD:
        return None
    try:
        shown = http.ask("/api/show", {"model": model})
    except Failure as error:
        if error.status == 404 and re.search(r"model .{0,300} not found", str(error)):
            raise ModelError(f"{error}. Download it with `ollama pull {model}`") from None
        if error.status in (404, 405, 501):
            return None  # Other servers imitate a few of Ollama's routes.
        raise
    facts, abilities = shown.get("model_info"), shown.get("capabilities")
    trained = number(_at(facts, f"{_at(facts, 'general.architecture')}.context_length"))
    server = Server(
        "ollama",
        images=not isinstance(abilities, list) or "vision" in abilities,
        wants_thinking=isinstance(abilities, list) and "thinking" in abilities,
        # A model with recurrent layers can resume only from the end of an earlier prompt.
        keeps_recall=isinstance(facts, dict) and any(map(_RECURRENT.search, facts)),
        takes_levels=_at(facts, "general.architecture") == "gptoss",
        formats=(),  # Its /v1 routes cut long prompts, override sampling and hide errors.
    )
    if http.host == OLLAMA_CLOUD or shown.get("remote_host") or _IN_CLOUD.search(model):
        return replace(server, window=trained, window_setting=_ANOTHER_MODEL, is_cloud=True)
    if trained and (settings.context_size or 0) >= trained:
        return replace(server, window=trained, window_setting=_ANOTHER_MODEL)
    if not (window := settings.context_size):
        if not loaded(running):
            settings.report(Progress(f"Loading {model} in Ollama"))
        # Even if it is loaded, since another client may have chosen its present size. Ollama
        # would load it again for a chat whose `shift` differs from this one.
        load = {"model": model, "stream": False, "shift": False}
        http.ask("/api/generate", load, timeout=http.patience)
        window = number(loaded(http.probe("/api/ps")).get("context_length"))
    setting = _ANOTHER_MODEL if window == trained else server.window_setting
    return replace(server, window=window, window_setting=setting, largest_window=trained)


def _ollama_name(given: str) -> str:
    """Without the parts that Ollama assumes, so that every spelling of a name compares equal."""
    name = given.lower().rpartition("://")[2].removesuffix(":local").removesuffix(":latest")
    return name.removeprefix("registry.ollama.ai/").removeprefix("library/")


def _lmstudio(model: str, http: Transport, report: Report) -> Server | None:
    def find() -> tuple[Json, Json]:
        """The model's entry and its loaded instance. A name may be that of either."""
        entries = _objects(http.probe("/api/v1/models").get("models"))
        for entry in entries:
            if instance := _entry(entry.get("loaded_instances"), ("id",), model.__eq__):
                return entry, instance
        entry = _entry(entries, ("key",), model.__eq__)
        return entry, next(iter(_objects(entry.get("loaded_instances"))), {})

    entry, instance = find()
    if not entry:
        return None
    if not instance:
        report(Progress(f"Loading {model} in LM Studio"))
        http.probe("/api/v1/models/load", {"model": model}, timeout=PATIENCE)
        entry, instance = find()
    return Server(
        "lmstudio",
        number(_at(instance, "config", "context_length")),
        "the model's context length in LM Studio",
        images=_at(entry, "capabilities", "vision") is not False,
        is_strict=True,
    )


def _listed(model: str, http: Transport) -> Server:
    """vLLM, or a server of no known kind."""
    entry = _entry(http.probe("models").get("data"), ("id",), model.__eq__)
    if window := number(entry.get("max_model_len")):
        tokenizer = _tokenizer(http, "prompt", {"model": model, "add_special_tokens": False})
        return Server(
            "vllm", window, "vLLM's --max-model-len", tokenizer=tokenizer, count_path="/tokenize"
        )
    return Server(
        "compatible",
        number(entry.get("context_length") or entry.get("context_window")),
        "the server's context size",
        wants_thinking=bool(_WANTS_THINKING.search(f"{http.host} {model}")),
        price=prices.look_up(model, http.url),
    )


def _openrouter(model: str, http: Transport) -> Server:
    entries, plain = http.probe("models").get("data"), model.partition(":")[0]
    entry = _entry(entries, ("id",), model.__eq__) or _entry(entries, ("id",), plain.__eq__)
    sizes = (entry.get("context_length"), _at(entry, "top_provider", "context_length"))
    inputs = _at(entry, "architecture", "input_modalities")
    pricing = entry.get("pricing")
    listed = prices.listed_rates(pricing) if isinstance(pricing, dict) else None
    price = prices.look_up(model, http.url, "openrouter", listed)
    return Server(
        "openrouter",
        min(filter(None, map(number, sizes)), default=None),
        _ANOTHER_MODEL,
        longest_reply=number(_at(entry, "top_provider", "max_completion_tokens")),
        images=not isinstance(inputs, list) or "image" in inputs,
        wants_thinking=True,
        keeps_recall=is_claude(model),
        price=price if price.sources or not entry else replace(price, sources=(prices.UNPRICED,)),
    )


def is_claude(model: str) -> bool:
    return "claude" in model.lower()


@dataclass(frozen=True)
class _RemoteTokenizer:
    http: Transport
    field: str
    options: Json
    remote = True
    """So that no transaction waits for it."""

    def __call__(self, text: str) -> int:
        body = {self.field: text, **self.options}
        answer = (
            self.http.ask("/tokenize", body, timeout=_TOKENIZE_TIMEOUT) if text else {"count": 0}
        )
        tokens = answer.get("tokens")
        if (
            count := len(tokens) if isinstance(tokens, list) else number(answer.get("count"))
        ) is None:
            raise ModelError(f"{self.http.url} did not count the tokens of a text")
        return count


def _tokenizer(http: Transport, field: str, options: Json) -> Callable[[str], int] | None:
    count = _RemoteTokenizer(http, field, options)
    with suppress(ModelError):
        return count if count("test") else None
    return None


def _objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _entry(entries: object, keys: tuple[str, ...], matches: Callable[[str], bool]) -> Json:
    for entry in _objects(entries):
        if any(matches(str(entry.get(key))) for key in keys):
            return entry
    return {}


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
