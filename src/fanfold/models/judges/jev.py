"""TypeSafe's Jev, which answers questions with probabilities and writes no text."""

import json
import os
from urllib.parse import urlsplit

import typesafe_sdk as sdk

from fanfold.errors import ModelError
from fanfold.models import prices
from fanfold.models.judges import base
from fanfold.models.judges.base import Attention, Judge, Scene, Verdict
from fanfold.models.transport import is_public
from fanfold.window.markup import valid

_QUESTION_TOKENS = 400


class JevJudge(Judge):
    def __init__(self, model: str | None = None, url: str | None = None) -> None:
        model = model or sdk.constants.DEFAULT_MODEL
        url = url or os.environ.get(sdk.constants.BASE_URL_ENV, "").strip()
        key = os.environ.get(sdk.constants.API_KEY_ENV, "").strip()
        if not key and not url:
            raise ModelError(f"Jev needs an API key: set {sdk.constants.API_KEY_ENV}")
        url = url.rstrip("/").removesuffix("/v1") or sdk.constants.DEFAULT_BASE_URL
        self.name = f"jev:{model}"
        self._price = prices.look_up(model, url, "typesafe")
        if key and not self._price.sources and is_public(urlsplit(url).hostname or ""):
            self._price = prices.Price((prices.UNPRICED,))
        try:  # The SDK insists on a key, which a local server does not need.
            self._client = sdk.TypeSafeClient(api_key=key or "none", model=model, base_url=url)
        except sdk.TypeSafeError as error:
            raise ModelError(f"Jev cannot be used: {error}") from None

    def judge(self, scene: Scene) -> Verdict:
        questions: dict[str, sdk.Question] = {}
        if not scene.rate_only:
            questions["addressed"] = sdk.Noul(instructions=base.ADDRESSED.format(bot=scene.bot))
            questions["welcome"] = sdk.Noul(instructions=base.WELCOME.format(bot=scene.bot))
        questions["importance"] = sdk.Score(instructions=base.IMPORTANCE, criteria=base.LEVELS)
        try:
            response = self._client.system_one(json.loads(_state(scene)), questions)
        except sdk.TypeSafeError as error:
            raise ModelError(f"{self.name} failed: {error}") from None

        def answer(question: str, most: int) -> float:
            match response.answers.get(question):
                case sdk.NoulAnswer(noul=value) | sdk.ScoreAnswer(score=value) if (
                    0 <= value <= most
                ):
                    return value
            raise ModelError(f"{self.name} gave no usable answer to {question!r}")

        read = response.usage.input_tokens
        return Verdict(
            None if scene.rate_only else Attention(answer("addressed", 1), answer("welcome", 1)),
            int(answer("importance", len(base.LEVELS) - 1) + 0.5),  # A score is fractional.
            None if read is None else self._price.cost(prices.Tokens(read, 0)),
        )

    def worst_case(self, scene: Scene) -> float:
        # No token is shorter than a byte.
        return self._price.worst_case(len(_state(scene).encode()) + _QUESTION_TOKENS, 0)

    def close(self) -> None:
        self._client.close()


def _state(scene: Scene) -> str:
    state = {"assistant": scene.bot, "messages": scene.excerpt()}
    return valid(json.dumps(state, ensure_ascii=False))
