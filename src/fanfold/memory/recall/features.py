"""What ranking needs to know of a text. It is worked out once, since turns share candidates."""

import math
import re
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from fanfold.memory import tuning
from fanfold.memory.recall import meaning
from fanfold.store import terms, words
from fanfold.text import dates

if TYPE_CHECKING:
    from fanfold.memory.recall.meaning import Vector

_TIME = frozenset(
    terms(
        """yesterday today tomorrow tonight ago recently last next since weekend morning summer
        winter year month week monday tuesday wednesday thursday friday saturday sunday"""
    )
)
_ALSO_TIME = re.compile(r"\b(?:[Jj]ust|\d{4})\b")
_NAME = re.compile(r' (?<=[a-z,] )([A-Z][a-z]{2})|"')
_FIRST_PERSON = re.compile(r"(?i)\b(?:i|im|my|we|our)\b")
_SECOND_PERSON = re.compile(r"(?i)\b(?:you|your|u|ur)\b")
_PAST = re.compile(r"(?i)\b(?:[a-z]{3,}ed|went|got|had|made|took|bought|saw|was|did|met|won)\b")
_EVERYDAY = frozenset(
    terms(
        """actually back better change day even feel get give go good got great help hey keep know
        like look lot love make much need new next nice one really right said say see sorry sure
        take thank thing think time try turn use want way well work wow yeah"""
    )
)

# Each kind of value shows in certain words, or in how its figures are written.
_KINDS_BY_WORD = {
    term: kind
    for kind, listed in {
        "number": "two three four five six seven eight nine ten twelve twenty",
        "time": "noon clock",
        "day": "monday tuesday wednesday thursday friday saturday sunday "
        + " ".join(month for month in dates.MONTHS if month != "May"),
        "money": "dollar euro pound buck quid grand",
        "share": "percent",
    }.items()
    for term in terms(listed)
}
_KINDS_BY_FIGURE = {
    "number": re.compile(r"\d"),
    "time": re.compile(r"\d(?::\d\d| ?[apAP]\.?[mM]\b)"),
    "day": re.compile(r"\d(?:st|nd|rd|th| May)\b|May \d"),
    "money": re.compile(r"[$€£¥]|\dk\b"),
    "share": re.compile("%"),
    "decimal": re.compile(r"\d\.\d"),
}

# The circumstances that people change without saying so: "my first day at…" ends "I work at…".
# Each entry is a word, or words that must all be there.
CIRCUMSTANCES = {
    name: [frozenset(terms(entry)) for entry in listed.split()]
    for name, listed in {
        "job": """work job employer career hired fired quit resigned promoted promotion retired
            first_day last_day joined offer laid redundant boss colleague freelance role""",
        "home": """live moved relocated home flat apartment house lease landlord unpacking address
            neighbour neighbor settled keys""",
        "vehicle": "drive car van truck motorbike dealership traded parked commute",
        "diet": "vegetarian vegan pescatarian meat steak burger bacon chicken fish diet dairy",
        "partner": """married wife husband girlfriend boyfriend partner fiance engaged divorce
            single dating wedding proposed split""",
        "study": "study student degree major university college graduated enrolled semester course",
        "pet": "pet dog cat puppy kitten adopted rehomed vet",
        "device": "phone iphone android pixel laptop macbook thinkpad computer",
        "habit": "smoke cigarette vape drink alcohol sober wine beer coffee caffeine decaf",
        "children": "kid child baby son daughter pregnant born twins",
    }.items()
}
_CIRCUMSTANCE_TERMS = {term for listed in CIRCUMSTANCES.values() for e in listed for term in e}


class TextFeatures:
    def __init__(self, text: str) -> None:
        self.text = text
        self.terms = frozenset(terms(text, query=True))
        self.telling = self.terms - _EVERYDAY
        self.wordiness = math.log2(max(1, len(text) * 2 / tuning.LONGEST_STATEMENT))
        self.names = frozenset(_NAME.findall(text))
        """The first letters of each name, and an empty string for anything in quotes."""

    @cached_property
    def tells_when(self) -> bool:
        return not self.terms.isdisjoint(_TIME) or bool(_ALSO_TIME.search(self.text))

    @cached_property
    def is_about_you(self) -> bool:
        return len(_SECOND_PERSON.findall(self.text)) > len(_FIRST_PERSON.findall(self.text))

    @cached_property
    def is_past(self) -> bool:
        return bool(_PAST.search(self.text))

    @cached_property
    def kinds(self) -> frozenset[str]:
        """Of the values in it."""
        kinds = {_KINDS_BY_WORD[term] for term in self.terms & _KINDS_BY_WORD.keys()}
        if _KINDS_BY_FIGURE["number"].search(self.text):
            kinds.update(kind for kind, sign in _KINDS_BY_FIGURE.items() if sign.search(self.text))
        return frozenset(kinds | ({"name"} if any(self.names) else set()))

    @cached_property
    def circumstances(self) -> frozenset[str]:
        if not (used := self.terms & _CIRCUMSTANCE_TERMS):
            return frozenset()
        return frozenset(
            n for n, listed in CIRCUMSTANCES.items() if any(map(used.issuperset, listed))
        )

    @cached_property
    def vector(self) -> "Vector":
        return vector_of(self.text)


def vector_of(text: str, but: frozenset[str] = frozenset()) -> "Vector":
    """Of its English words, less those with certain stems."""
    said = filter(_has_meaning, words.words(text.lower()))
    return meaning.embed(word for word in said if not but or words.stem(word) not in but)


@lru_cache(maxsize=8192)
def _has_meaning(word: str) -> bool:
    return word not in words.STOP_WORDS and words.is_word(word)


_remembered = lru_cache(maxsize=4096)(TextFeatures)


def features_of(text: str) -> TextFeatures:
    return _remembered(text[: tuning.LONG])
