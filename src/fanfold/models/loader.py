"""From a `--model` spec to a model, with no contact. A key goes only where it was meant to."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from fanfold.errors import InvalidInput, ModelError
from fanfold.models.base import OLLAMA_CLOUD, Model, ModelSettings, Progress, Report


@dataclass(frozen=True)
class _Service:
    url: str
    key_variable: str
    url_variable: str | None = None


_SERVICES = {
    "ollama": _Service("http://127.0.0.1:11434/v1", "OLLAMA_API_KEY", "OLLAMA_HOST"),
    "llamacpp": _Service("http://127.0.0.1:9931/v1", "LLAMA_API_KEY"),
    "openai": _Service("https://api.openai.com/v1", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    "openrouter": _Service("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "anthropic": _Service("https://api.anthropic.com", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
}
_VENDORS = {urlsplit(s.url).hostname: s for s in _SERVICES.values() if s.url.startswith("https")}


def load(
    spec: str | None = None,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    reply_tokens: int | None = None,
    thinking: bool | None = None,
    temperature: float | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    context_size: int | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    keep_recall: bool | None = None,
    fold_ahead: bool = True,
    patience: float | None = None,
    price: tuple[float, float] | None = None,
    formats: Sequence[str] = (),
    progress: Report | None = None,
    key_required: bool = True,
) -> Model:
    """The model that `spec` names, or the embedded one. Nothing is fetched until it is used.

    A spec is `local:REPO_OR_FILE`, `ollama:NAME`, `llamacpp:NAME`, `openai:NAME` (any compatible
    server), `openrouter:NAME` or `anthropic:NAME`. `progress` hears of downloads and retries.
    Without `key_required`, a vendor's model loads with no key, for callers who bring their own.
    """
    settings = ModelSettings(
        base_url=base_url,
        api_key=api_key,
        reply_tokens=reply_tokens,
        thinking=thinking,
        temperature=temperature,
        top_p=top_p,
        seed=seed,
        context_size=context_size,
        threads=threads,
        gpu_layers=gpu_layers,
        keep_recall=keep_recall,
        fold_ahead=fold_ahead,
        patience=patience,
        price=price,
        formats=tuple(formats),
        progress=progress,
    )
    if spec == "none":
        raise ModelError("no model is configured (--model none), and this needs one")
    kind, _, name = ("local" if spec is None else spec).partition(":")
    if spec is not None and not (name and (kind == "local" or kind in _SERVICES)):
        forms = ", ".join(f"{service}:NAME" for service in _SERVICES)
        raise InvalidInput(f"{spec!r} is not a model: use local:REPO_OR_FILE, {forms} or none")
    if kind != "local":
        return _remote(kind, name, settings, key_required)
    if base_url:
        raise InvalidInput("--base-url needs a --model on that server, such as openai:NAME")
    from fanfold.models.embedded import EmbeddedModel

    return EmbeddedModel(name or None, settings)


def _remote(kind: str, name: str, settings: ModelSettings, key_required: bool) -> Model:
    from fanfold.models.anthropic import AnthropicModel
    from fanfold.models.http import Transport, is_public
    from fanfold.models.ollama import OllamaModel
    from fanfold.models.openai import OpenAIModel

    url = settings.base_url or _url_from_environment(kind) or _SERVICES[kind].url
    url = _ollama_url(url) if kind == "ollama" else url
    key = _key(kind, host := _host(url), settings.api_key, key_required)
    if key and urlsplit(url).scheme == "http" and is_public(host):
        # Only an address that was written out as http:// says that its owner wants that.
        written = settings.base_url or os.environ.get(_SERVICES[kind].url_variable or "", "")
        if host in (*_VENDORS, OLLAMA_CLOUD) or "http://" not in written:
            raise InvalidInput(f"the API key would go to {host} unencrypted: use https://{host}")
        settings.report(Progress(f"the API key goes to {host} unencrypted"))
    if kind == "anthropic":
        headers = {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    else:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
    client = AnthropicModel if kind == "anthropic" else OpenAIModel
    transport = Transport(url, headers, key, settings)
    if transport.is_local and kind == "ollama":
        transport.how_to_start = "Start Ollama with `ollama serve`"
    elif transport.is_local and kind == "llamacpp":
        command = f"llama-server -m MODEL.gguf -c 32768 --port {urlsplit(url).port or 80}"
        transport.how_to_start = f"Start it with `{command}`, or give its address with --base-url"
    return client(kind, name, transport, settings, native={"ollama": OllamaModel})


def _url_from_environment(kind: str) -> str | None:
    url = os.environ.get(_SERVICES[kind].url_variable or "", "").strip()
    return _ollama_url(url) if url and kind == "ollama" else url or None


def _ollama_url(given: str) -> str:
    """An address as Ollama's own client reads it. It may be as little as a host or a port."""
    given, mark, query = given.strip("\"' ").partition("?")
    scheme, _, rest = given.rpartition("://")
    host, _, path = rest.partition("/")
    if not scheme and host.lower() == OLLAMA_CLOUD:
        scheme = "https"
    host = f"[{host}]" if re.fullmatch(r"[\da-fA-F.]*(:[\da-fA-F.]*){2,}", host) else host
    host = "127.0.0.1" * (host[:1] in ("", ":")) + host
    host += ":11434" * (not scheme and ":" not in host.rpartition("]")[2])
    root = re.sub(r"/(v1|api)$", "", f"/{path}".rstrip("/"))
    return f"{scheme or 'http'}://{host}{root}/v1{mark}{query}"


def _key(kind: str, host: str, given: str | None, required: bool) -> str | None:
    vendor, paired = _VENDORS.get(host), _url_from_environment(kind)
    variable = _SERVICES[kind].key_variable
    if paired is None or _host(paired) != host:
        # A vendor gets only its own key, and a key set beside a URL is for that URL alone.
        if vendor:
            variable = vendor.key_variable
        elif paired:
            variable = ""
    key = (given or os.environ.get(variable, "")).strip()
    if vendor and required and not key:
        raise ModelError(f"{host} needs an API key: set {variable}")
    if not (key.isascii() and key.isprintable()):
        raise InvalidInput("the API key holds characters that cannot be sent in a header")
    return key or None


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.hostname
    except ValueError:
        pass
    raise InvalidInput("the base URL must look like http://localhost:8080/v1")
