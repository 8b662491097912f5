"""Plainer prompts to try when a server rejects one and does not say why in words known here.

It may have a limit on tokens, on bytes or on images, or the fault may lie elsewhere. So each is
tried as a view, which writes nothing, and only one that the server then takes is kept.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from fanfold import tuning
from fanfold.conversation import Edit, View
from fanfold.models.failures import Rejection
from fanfold.window import Prompt, Window, folding, shares


class Backoff(NamedTuple):
    budget: int | None = None
    without_images: frozenset[int] = frozenset()
    """The messages whose images are left out."""

    def view(self, view: View) -> View:
        return replace(view, budget=self.budget, without_images=self.without_images)

    def keep(self, edit: Edit) -> None:
        """Make the window what the view showed."""
        if self.budget:
            edit.configure(budget=self.budget)
        folding.hide_images(edit.window, self.without_images)
        folding.fit(edit.window)

    def notices(self, model: str) -> Iterator[str]:
        if self.without_images:
            listed = ", ".join(f"#{item}" for item in sorted(self.without_images))
            yield f"{model} refused the prompt until it was sent without the images of {listed}"
        if self.budget:
            yield (
                f"{model} refused the prompt and took a shorter one, so for now the budget is "
                f"{self.budget} tokens. If you know its window, give --context-size"
            )


def backoffs(rejection: Rejection, prompt: Prompt, window: Window) -> Iterator[Backoff]:
    """What loses least comes first."""
    turns = (segment for segment in prompt.segments if segment.kind == "message")
    with_images = [s.sources[0] for s in turns if any(isinstance(p, dict) for p in s.parts)]
    fewer = Backoff()
    plainer: list[Backoff] = []
    kept = len(with_images) // 2
    while kept:
        plainer.append(fewer := Backoff(None, frozenset(with_images[:-kept])))
        kept //= 2

    fixed = prompt.budget - shares(window).room
    shorter = [fewer._replace(budget=fixed + room) for room in _halves(prompt.tokens - fixed)]
    no_images = [Backoff(None, frozenset(with_images))] if with_images else []
    is_about_images = rejection.status == 413 or "image" in str(rejection).lower()
    plainer += [*no_images, *shorter] if is_about_images else [*shorter, *no_images]

    if plainer and rejection.transient:  # A passing fault must not be taken for a limit.
        yield Backoff()
    yield from plainer


def _halves(tokens: int) -> Iterator[int]:
    for _ in range(tuning.MOST_HALVINGS):
        if tokens < tuning.LARGE_PROMPT:
            return
        yield (tokens := tokens // 2)
