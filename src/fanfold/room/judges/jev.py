"""TypeSafe's Jev, which answers questions with probabilities and writes no text."""

import json
import os
from collections.abc import Generator
from urllib.parse import urlsplit

import typesafe_sdk as sdk

from fanfold.errors import ModelError
from fanfold.message import Message
from fanfold.models import Completion, Model, Profile, Request, Usage, prices
from fanfold.models.http import is_public
from fanfold.room.judges import base
from fanfold.room.judges.base import Ask, Chances, Judge, Scene, Verdict
from fanfold.text.markup import valid

_QUESTION_TOKENS = 400
_WINDOW = 32_000


class JevJudge(Judge, Model):
    """Also the model that it asks. A request's text and a reply's are both JSON."""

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

    def judge(self, scene: Scene, ask: Ask) -> Verdict:
        state = _state(scene)
        asked = {"role": "user", "content": state, "rate_only": scene.rate_only}
        # No token is shorter than a byte.
        completion = ask(self, Request([asked]), len(state.encode()) + _QUESTION_TOKENS)
        answers = json.loads(completion.message.text)

        def answer(question: str, most: int) -> float:
            if not 0 <= (value := float(answers.get(question, -1))) <= most:
                raise ModelError(f"{self.name} gave no usable answer to {question!r}")
            return value

        return Verdict(
            None if scene.rate_only else Chances(answer("addressed", 1), answer("welcome", 1)),
            int(answer("importance", len(base.LEVELS) - 1) + 0.5),  # A score is fractional.
        )

    def profile(self) -> Profile:
        return Profile(_WINDOW, 0, _WINDOW, "--judge")

    def stream(self, request: Request) -> Generator[Completion, None, None]:
        (asked,) = request.messages
        state, questions = json.loads(asked["content"]), dict[str, sdk.Question]()
        if not asked["rate_only"]:
            for name, question in (("addressed", base.ADDRESSED), ("welcome", base.WELCOME)):
                questions[name] = sdk.Noul(instructions=question.format(bot=state["assistant"]))
        questions["importance"] = sdk.Score(instructions=base.IMPORTANCE, criteria=base.LEVELS)
        try:
            response = self._client.system_one(state, questions)
        except sdk.TypeSafeError as error:
            raise ModelError(f"{self.name} failed: {error}") from None
        answers = {}
        for name, answer in response.answers.items():
            match answer:
                case sdk.NoulAnswer(noul=value) | sdk.ScoreAnswer(score=value):
                    answers[name] = value
        read = response.usage.input_tokens
        usage = Usage(read, cost=None if read is None else self._price.cost(prices.Tokens(read, 0)))
        yield Completion(Message("assistant", json.dumps(answers)), "stop", usage)

    def worst_case(self, prompt_tokens: int, reply_tokens: int) -> float:
        return self._price.worst_case(prompt_tokens, 0)

    def close(self) -> None:
        self._client.close()


def _state(scene: Scene) -> str:
    state = {"assistant": scene.bot, "messages": scene.excerpt()}
    return valid(json.dumps(state, ensure_ascii=False))
