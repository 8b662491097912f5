"""Cues in languages other than English.

A few hundred lines cannot teach a model each language's words. So a sentence is reduced to the
concepts that it uses, and what is learned of those in one language serves the others.
"""

import re
import tomllib
from functools import cache, lru_cache
from importlib.resources import files

from fanfold.store import normalise, words

_UNSPACED = re.compile(f"[{words.UNSPACED}]")
_ANOTHER_SCRIPT = re.compile(rf"[\u0370-\u1dff{words.UNSPACED}]")
_LETTER = r"[\w\u0900-\u0963]"
_OPENS_A_CLAUSE = r"(?:^|(?<=[,;:、] )|(?<=[,;:、请請]))"
_ENOUGH_ALONE = frozenset(["onward", "always", "never", "address", "reply"])


@cache
def _lexicon() -> dict[str, str]:
    return tomllib.loads(files(__package__).joinpath("concepts.toml").read_text("utf-8"))


def _pattern(entry: str) -> str:
    body = re.escape(normalise(entry).strip("^*").replace("_", " ")).replace(r"\*", r"\w*")
    is_spaced = not _UNSPACED.search(entry)
    before = _OPENS_A_CLAUSE if entry[0] == "^" else f"(?<!{_LETTER})" * is_spaced
    return before + body + f"(?!{_LETTER})" * (is_spaced and entry[-1] != "*")


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    return {
        name: re.compile("|".join(map(_pattern, listed.split())))
        for name, listed in _lexicon().items()
    }


@lru_cache(maxsize=1024)
def of(sentence: str) -> frozenset[str] | None:
    """The concepts in a sentence, or None if it seems to be English."""
    text = normalise(sentence.replace("’", "'"))
    said = words.words(text)
    if text.isascii() and _any_sign().isdisjoint(said):  # As nearly all English is.
        return None
    english = len(words.STOP_WORDS.intersection(said) - {"a", "me", "no", "in", "so", "t", "s"})
    is_foreign = bool(words.latin_languages(said) or (english < 2 and _ANOTHER_SCRIPT.search(text)))
    if english and not is_foreign:
        return None
    if not is_foreign and _any_sure_sign().isdisjoint(said):
        return None
    found = {name for name, pattern in _patterns().items() if pattern.search(text)}
    return frozenset(found | ({"question"} if re.search(r"[?؟]|[か吗]。?$", text) else set()))


@cache
def _any_sure_sign() -> frozenset[str]:
    """Words that tell a sentence from English, though it is too short for any common word."""
    listed = " ".join(_lexicon()[name] for name in _ENOUGH_ALONE)
    return frozenset(normalise(listed).replace("*", "").split())


@cache
def _any_sign() -> frozenset[str]:
    return _any_sure_sign() | words.COMMON_ELSEWHERE
