"""Ways of keeping a conversation within a budget, behind one interface.

Each peer sees a message as one line with its speaker, and may spend the whole budget on such lines.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np
from langchain_core.messages import BaseMessage, HumanMessage, trim_messages
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, SimpleComposableMemory, VectorMemory
from rank_bm25 import BM25Okapi

import fanfold
from fanfold.memory.recall.semantic import embedder
from fanfold.models import Completion, Model, Request
from harness import Json, text_of
from harness import remembered_count as count


class Memory(Protocol):
    def extend(self, messages: Sequence[Json]) -> None: ...

    def prompt(self, question: str) -> str: ...


def line(message: Json) -> str:
    return f"{message.get('name') or message['role']}: {message['content']}\n"


def packed(lines: Iterable[str], room: int) -> str:
    kept = []
    for text in lines:
        if count(text) <= room:
            kept.append(text)
            room -= count(text)
    return "".join(kept)


@cache
def embed(text: str) -> Any:
    return embedder()(text).astype(np.float32)


class Ours:
    def __init__(self, store: fanfold.Store, budget: int, **settings: Any) -> None:
        name = f"benchmark {len(store.conversations())}"
        self.chat = store.conversation(name, budget=budget, tokenizer=count, **settings)
        self.fullness: list[float] = []

    def extend(self, messages: Sequence[Json]) -> None:
        self.chat.extend(messages)

    def prompt(self, question: str) -> str:
        prompt = self.chat.prompt(question)
        self.fullness.append(prompt.tokens / prompt.budget)
        return text_of(prompt.messages)


class TrimMessages:
    """LangChain's `trim_messages`: the newest messages only."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.history: list[BaseMessage] = []

    def extend(self, messages: Sequence[Json]) -> None:
        self.history += (HumanMessage(line(message)) for message in messages)

    def prompt(self, question: str) -> str:
        kept = trim_messages(
            [*self.history, HumanMessage(question)],
            max_tokens=self.budget,
            token_counter=lambda messages: sum(count(m.content) for m in messages),
        )
        return "".join(str(message.content) for message in kept)


class Bm25:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.lines: list[str] = []

    def extend(self, messages: Sequence[Json]) -> None:
        self.lines += map(line, messages)
        self.index = BM25Okapi([re.findall(r"\w+", text.lower()) for text in self.lines])

    def scores(self, question: str) -> Any:
        return self.index.get_scores(re.findall(r"\w+", question.lower()))

    def prompt(self, question: str) -> str:
        best = (self.lines[index] for index in np.argsort(-self.scores(question)))
        return packed(best, self.budget - count(question)) + question


class Embeddings(Bm25):
    def scores(self, question: str) -> Any:
        return np.array([embed(text) for text in self.lines]) @ embed(question)


class _MiniLm(BaseEmbedding):
    def _get_text_embedding(self, text: str) -> list[float]:
        return list(embed(text).tolist())

    def _get_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)


class _WithinBudget(VectorMemory):
    """LlamaIndex limits recall by number, not by size, so long messages would overflow."""

    budget: int = 0

    def get(self, *arguments: Any, **options: Any) -> list[ChatMessage]:
        kept, left = [], self.budget
        for message in super().get(*arguments, **options):
            if (size := count(message.content or "")) <= left:
                kept.append(message)
                left -= size
        return kept


class LlamaIndex:
    """Its composable memory: a quarter for the newest messages, and the rest for vector recall."""

    def __init__(self, budget: int) -> None:
        tokenizer = lambda text: [0] * count(text)  # noqa: E731
        recent = ChatMemoryBuffer.from_defaults(token_limit=budget // 4, tokenizer_fn=tokenizer)
        retriever = {"similarity_top_k": budget // 20}
        older = _WithinBudget.from_defaults(embed_model=_MiniLm(), retriever_kwargs=retriever)
        older.budget = budget * 3 // 4
        self.memory = SimpleComposableMemory.from_defaults(recent, [older])

    def extend(self, messages: Sequence[Json]) -> None:
        for message in messages:
            self.memory.put(ChatMessage(role="user", content=line(message)))

    def prompt(self, question: str) -> str:
        return "".join(message.content or "" for message in self.memory.get(question)) + question


class Summarising:
    """When the window fills, a model rewrites the last summary and the older half as a new one."""

    def __init__(self, budget: int, model: Model) -> None:
        self.budget, self.model = budget, model
        self.summary = ""
        self.lines: list[str] = []

    def extend(self, messages: Sequence[Json]) -> None:
        for message in messages:
            self.lines.append(line(message))
            if count(self.summary) + sum(map(count, self.lines)) > self.budget - 40:
                half = len(self.lines) // 2
                older, self.lines = "".join([self.summary, *self.lines[:half]]), self.lines[half:]
                order = "\nSummarise the conversation above. Keep every fact and instruction."
                request = Request([{"role": "user", "content": older + order}], max_tokens=150)
                *_, completion = self.model.stream(request)
                assert isinstance(completion, Completion)
                self.summary = completion.message.text + "\n"

    def prompt(self, question: str) -> str:
        return "".join([self.summary, *self.lines, question])


def peers(budget: int, summariser: Model | None = None) -> dict[str, Memory]:
    """A fresh one of each."""
    found: dict[str, Memory] = {
        "LangChain `trim_messages`": TrimMessages(budget),
        "LlamaIndex memory": LlamaIndex(budget),
        "BM25": Bm25(budget),
        "Embeddings": Embeddings(budget),
    }
    return found | ({"Repeated summarising": Summarising(budget, summariser)} if summariser else {})
