"""Sharing out a fold's room. Claims come in the order of what it costs to lose them."""

from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class Allocation(Generic[K]):
    def __init__(self, count: Callable[[str], int], patience: int = 3) -> None:
        """After more than `patience` claims in a list have not fitted, the rest are not tried."""
        self._count, self._patience = count, patience
        self._tokens: dict[K, int] = {}
        self.granted: dict[K, str] = {}
        self.used = 0

    def grant(
        self, claims: Iterable[tuple[K, Iterable[str]]], share: float, ceiling: float
    ) -> None:
        """Give each claim the first of its forms that fits, in place of any shorter one.

        Together they take no more than their `share`, and take `used` no higher than the `ceiling`.
        """
        limit, misses = min(self.used + share, ceiling), 0
        for key, forms in claims:
            for text in forms:
                if len(text) <= len(self.granted.get(key, "")):
                    break
                more = self._count(text) - self._tokens.get(key, 0)
                if self.used + more <= limit:
                    self.granted[key], self._tokens[key] = text, self._tokens.get(key, 0) + more
                    self.used += more
                    break
            else:
                if (misses := misses + 1) > self._patience:
                    return
