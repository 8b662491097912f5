"""Text to search terms. This is part of the store's format: changing it means reindexing."""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from itertools import chain, filterfalse

import Stemmer

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, which do not put spaces between words or
# which glue particles onto them.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"
    "\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
)
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(r"([^\W_]{1,32})[^\W_]*")  # Of a long word, its start.
_ACCENT = re.compile("[\u0300-\u036f]")

STOP_WORDS = frozenset(
    """a about after again all also am an and any are as at be because been before being both but
    by can could d did didn do does doesn doing don each for from had has have having he her here
    hers him his how i if in into is isn it its just ll m me more most my no nor not now of off on
    once only or other our ours out over own re s same she should so some such t than that the
    their theirs them then there these they this those through to too under until up us ve very was
    wasn we were what when where which while who whom why will with would you your yours
    """.split()  # noqa: SIM905
)

# A question asks "when did she go", and the answer says "I went". No stemmer joins those.
_IRREGULAR = {
    form: forms.split("/")[0]
    for forms in """
    become/became begin/began/begun break/broke/broken bring/brought build/built buy/bought
    catch/caught child/children choose/chose/chosen come/came draw/drew/drawn drink/drank
    drive/drove/driven eat/ate/eaten fall/fell/fallen feed/fed feel/felt fight/fought find/found
    fly/flew/flown forget/forgot/forgotten get/got/gotten give/gave/given go/went/gone/goes
    grow/grew/grown hear/heard hold/held keep/kept know/knew/known lead/led lose/lost make/made
    man/men meet/met pay/paid ride/rode/ridden run/ran say/said see/saw/seen sell/sold send/sent
    shoot/shot sing/sang/sung sleep/slept speak/spoke/spoken spend/spent steal/stole/stolen
    swim/swam take/took/taken teach/taught tell/told think/thought throw/threw/thrown wake/woke
    wear/wore/worn win/won woman/women write/wrote/written
    """.split()  # noqa: SIM905
    for form in forms.split("/")
}

# Porter's original algorithm is frozen, so an upgrade cannot put the index out of step.
_stemmer = Stemmer.Stemmer("porter", 0)


def normalise(text: str) -> str:
    """Fold case, width and accents."""
    if text.isascii():
        return text.lower()
    bare = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).casefold()


def terms(text: str, *, query: bool = False) -> Counter[str]:
    """Count a text's terms. Unspaced scripts give each pair of characters, and each character.

    A query uses the pairs alone where it has any, so that a word does not match its halves.
    """
    text = normalise(text)
    found: list[str] = []
    if not text.isascii():
        for run in _UNSPACED_RUN.findall(text):
            found += (run[index : index + 2] for index in range(len(run) - 1))
            if not query or len(run) == 1:
                found += run
        text = _UNSPACED_RUN.sub(" ", text)
    words = filterfalse(STOP_WORDS.__contains__, _WORD.findall(text))
    return Counter(chain(found, map(stem, words)))


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    return str(_stemmer.stemWord(_IRREGULAR.get(word, word)))
