"""The Responses client, for a server that has no Chat Completions."""

from fanfold.formats import RESPONSES, Request
from fanfold.message import Json
from fanfold.models.openai import OpenAIModel


class ResponsesModel(OpenAIModel):
    chat_path = "responses"
    codec = RESPONSES

    def _prompt(self, request: Request) -> Json:
        thinking, effort = self._thinking(request), self._effort(request)
        if effort is None and thinking is not None:
            effort = "medium" if thinking else "none"
        reasoning = {"effort": effort} if effort else None
        return {"model": self.model, **self.codec.encode(request), "reasoning": reasoning}

    def _options(self, request: Request) -> Json:
        return {
            "max_output_tokens": self._reply_tokens(request),
            "store": False,
            "temperature": self.settings.temperature,
            "top_p": self.settings.top_p,
        } | self.codec.encode_options(request.options)
