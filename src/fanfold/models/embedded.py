"""llama.cpp inside this process, listening on loopback only and behind a random key."""

import atexit
import os
import secrets
import threading
from collections.abc import Generator
from dataclasses import replace
from importlib import resources
from typing import Any

from fanfold.errors import ModelError
from fanfold.formats import Completion, Delta, Request
from fanfold.models.base import Model, ModelSettings, Profile, Progress
from fanfold.models.http import Transport
from fanfold.models.openai import OpenAIModel
from fanfold.models.weights import DEFAULT_SAFETENSORS, ModelFile, find

_WINDOW = 8192
# On a CPU, a model of this many bytes reads only tens of tokens a second.
_SLOW_FROM = 1_000_000_000
_SLOW_BUDGET = 2048
# The runtime notices a hang-up only between batches, so Ctrl-C waits for one of these.
_SLOW_BATCH = 64
# Room to park the conversation's cache while a side call has the only slot.
_PARKED_CACHE_MIB = 1024
# Left to begin its own reply, SmolLM3 tells of a call and its result instead of making it.
_OPENED_CALL = '<tool_call>\n{"name":'


class EmbeddedModel(Model):
    def __init__(self, source: str | None, settings: ModelSettings) -> None:
        self.name = f"local:{source or DEFAULT_SAFETENSORS}"
        self._source = source
        self._settings = replace(settings, thinking=bool(settings.thinking))
        self._runtime: Any = None
        self._client: OpenAIModel | None = None
        self._slow = self._own_template = False
        self._lock = threading.Lock()

    def profile(self) -> Profile:
        profile = self.client().profile()
        budget = min(profile.default_budget, _SLOW_BUDGET) if self._slow else profile.default_budget
        return replace(profile, default_budget=budget, window_setting="--context-size")

    def stream(self, request: Request) -> Generator[Delta | Completion, None, None]:
        client = self.client()
        thinks = self._settings.thinking if request.thinking is None else request.thinking
        if thinks:
            yield from client.stream(request)
        elif request.prefill:
            yield Delta(request.prefill)
            for event in client.stream(_begun(request, request.prefill)):
                if isinstance(event, Completion):
                    whole = replace(event.message, content=request.prefill + event.message.text)
                    event = replace(event, message=whole)
                yield event
        else:
            opens_call = request.expects_call and self._own_template
            yield from client.stream(_begun(request, _OPENED_CALL) if opens_call else request)

    def count(self, request: Request) -> int | None:
        return self.client().count(request)

    def wire_format(self, wanted: str, *, recheck: bool = False) -> str | None:
        return self.client().wire_format(wanted, recheck=recheck)

    def close(self) -> None:
        with self._lock:
            atexit.unregister(self.close)
            if self._client is not None:
                # The runtime waits 30 seconds for an open connection, and no thread runs meanwhile.
                self._client.transport.close(wait=2)
            self._client = self._runtime = None

    def client(self) -> OpenAIModel:
        """The client of the runtime's own server, which this starts if need be."""
        with self._lock:
            if self._client is None:
                self._client = self._start()
            return self._client

    def _start(self) -> OpenAIModel:
        try:
            import xllamacpp
        except ImportError as error:
            raise ModelError(f"the embedded model cannot run on this machine: {error}") from None

        settings, key = self._settings, secrets.token_urlsafe()
        weights = find(self._source, settings.report)
        on_gpu = settings.gpu_layers != 0 and any(
            device["type"].name.endswith("GPU") for device in xllamacpp.get_device_info()
        )
        self._slow = not on_gpu and weights.path.stat().st_size >= _SLOW_FROM

        params = xllamacpp.CommonParams()
        params.model.path = str(weights.path)
        params.model_alias = {self.name.removeprefix("local:")}  # Or replies would name the path.
        params.chat_template = template = _template(weights)
        self._own_template = bool(template)
        params.hostnames, params.api_keys, params.ui = ["127.0.0.1"], [key], False
        params.verbosity = -1
        # For the proxy's clients, whose requests do not say.
        params.enable_reasoning = int(bool(settings.thinking))
        params.default_template_kwargs = {"enable_thinking": str(settings.thinking).lower()}
        params.warmup = False
        params.n_parallel, params.cache_ram_mib = 1, _PARKED_CACHE_MIB
        params.n_ctx = settings.context_size or _WINDOW  # llama.cpp caps it at the trained size.
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings.threads or _cores()
        if self._slow:
            params.n_batch = params.n_ubatch = _SLOW_BATCH
        if settings.gpu_layers is not None:
            params.n_gpu_layers = settings.gpu_layers

        settings.report(Progress(f"Loading {weights.repo or weights.path.name}"))
        try:
            self._runtime = xllamacpp.Server(params)
        except RuntimeError:
            raise ModelError(
                f"cannot load {weights.path}: it is damaged, of an unsupported kind, or too "
                f"large for this machine's memory with a context of {params.n_ctx} tokens"
            ) from None
        # The runtime's threads must stop before the interpreter is taken apart.
        atexit.register(self.close)

        url, headers = f"{self._runtime.listening_address}/v1", {"Authorization": f"Bearer {key}"}
        transport = Transport(url, headers, key, settings)
        return OpenAIModel("llamacpp", weights.repo or weights.path.name, transport, settings)


def _begun(request: Request, opening: str) -> Request:
    return replace(request, messages=[*request.messages, {"role": "assistant", "content": opening}])


def _template(weights: ModelFile) -> str:
    """Ours for the SmolLM families. Empty keeps the file's own."""
    repo = (weights.repo or "").lower()
    if "smollm" not in repo and not weights.converted:
        return ""
    template = resources.files(__package__).joinpath("chatml.jinja").read_text("utf-8")
    return f"{{%- set reasoner = {'true' if 'smollm3' in repo else 'false'} -%}}{template}"


def _cores() -> int:
    """llama.cpp slows down badly with more threads than physical cores."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(count or 1, max(4, (count or 1) // 2), 16)
