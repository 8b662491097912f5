"""Keeping what only a prompt holds out of the user's files."""

from fanfold.errors import InvalidInput
from fanfold.text.markers import CopiedMarker, MarkerGuard
from fanfold.text.masks import MASK, REMOVED


def refuse_copies(text: str, before: str = "") -> None:
    """A marker stands for text that the model has not seen, which writing it would destroy."""
    try:
        MarkerGuard([before]).check(text)
    except CopiedMarker as copied:
        raise InvalidInput(
            f"nothing was done: {copied.marker} is a marker from your prompt, not real text. "
            "Read the part that it hides, or use edit to change only some lines"
        ) from None
    # The bare word is left alone, since ordinary text holds it too.
    if masked := [m for m in MASK.findall(text) if m != REMOVED and m not in before]:
        raise InvalidInput(
            f"nothing was done: {masked[0][:60]} hides a value that was purged from the log. "
            "Use edit to change only other lines, so that the real value stays"
        )
