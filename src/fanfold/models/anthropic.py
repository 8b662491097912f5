"""The Anthropic Messages client. Thinking blocks are kept exactly as they arrive."""

import re
from urllib.parse import quote

from fanfold.formats import ANTHROPIC, Request, number
from fanfold.message import Json
from fanfold.models import prices, servers
from fanfold.models.openai import three_levels
from fanfold.models.remote import RemoteModel, Server

# Later models choose how long to think, and from 4.7 they refuse sampling settings.
_BUDGETED_THINKING = re.compile(r"claude-(3|\w+-4(-[0-5])?(-\d{8}|-latest)?$)")
_FIXED_SAMPLING = re.compile(r"claude-[a-z]+-([5-9]|4-[7-9])(-|$)")
_SAMPLING = ("temperature", "top_p", "top_k")
LEAST_THINKING = 1024
_VENDOR = "api.anthropic.com"


class AnthropicModel(RemoteModel):
    chat_path = "/v1/messages"
    codec = ANTHROPIC

    def _examine(self) -> Server:
        listed = self.transport.probe(f"/v1/models/{quote(self.model, safe='')}")
        window, is_vendor = number(listed.get("max_input_tokens")), self.transport.host == _VENDOR
        local = None
        if not (window or is_vendor):
            local = servers.recognise(self.model, self.transport, self.settings)
        if local and local.kind == "ollama":
            return local
        return Server(
            "anthropic",
            local.window if local else window,
            local.window_setting if local else "--model, to one with a larger window",
            longest_reply=number(listed.get("max_tokens")),
            images=local.images if local else True,
            is_strict=bool(local),
            wants_thinking=True,
            keeps_recall=True,
            price=prices.look_up(self.model, self.transport.url, "anthropic"),
            count_path="/v1/messages/count_tokens",
            formats=("anthropic",) if is_vendor else None,
        )

    def _prompt(self, request: Request) -> Json:
        return {"model": self.model, **self.codec.encode(request), "thinking": self._mode(request)}

    def _mode(self, request: Request) -> Json | None:
        thinking, allowance = self._thinking(request), self._reply_tokens(request)
        if not _BUDGETED_THINKING.match(self.model):
            return None if thinking is None else {"type": "adaptive" if thinking else "disabled"}
        if thinking and allowance > LEAST_THINKING:
            return {"type": "enabled", "budget_tokens": max(LEAST_THINKING, allowance // 2)}
        return None

    def _options(self, request: Request) -> Json:
        options: Json = {"max_tokens": self._reply_tokens(request)}
        asked = self.codec.encode_options(request.options)
        sampling = {name: asked.pop(name) for name in _SAMPLING if name in asked}
        options |= asked
        if (effort := self._effort(request)) and not _BUDGETED_THINKING.match(self.model):
            options["output_config"] = asked.get("output_config", {}) | {
                "effort": three_levels(effort)
            }
        if self._thinking(request) or _FIXED_SAMPLING.match(self.model):
            return options
        if sampling:
            return options | sampling
        if self.settings.temperature is not None:  # The two may not be given together.
            return options | {"temperature": self.settings.temperature}
        return options | {"top_p": self.settings.top_p}
