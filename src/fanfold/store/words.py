"""Text to search terms, in any language. After a change here, raise `schema.DERIVED`."""

import re
import unicodedata
from collections import Counter
from functools import cache, lru_cache
from itertools import filterfalse

import Stemmer

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, which do not put spaces between words or
# which glue particles onto them.
UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"
    "\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
)
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]+")
# Anything but ASCII, and the punctuation, arrows, boxes and emoji that only part words.
_MORE_THAN_SYMBOLS = re.compile(
    "[^\0-\x7f\u2010-\u2027\u2190-\u21ff\u2500-\u2775\U0001f300-\U0001faff]"
)
_LONGEST_WORD = 32  # Of a longer one, only its start is kept.
_MARKS_TO_SPACES = bytes(c if chr(c).isalnum() else ord(" ") for c in range(256))
_ALL_BUT_LETTERS_TO_SPACES = bytes(c if chr(c).isalpha() else ord(" ") for c in range(256))
_HUMP, _SHORTEST_NAME = re.compile("[A-Z](?<=[a-z][A-Z])"), 5
_NAME_PART = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LABEL = re.compile(
    r"(option|approach|plan|alternative|choice|variant|idea|step|phase|item|point|part)"
    r" #?([a-h]|\d\d?)\b"
)
_SHORTEST_PART, _LONGEST_NAME = 3, 60
# Marks that writers may leave out: accents, Hebrew and Arabic vowels, the nukta and joiners. The
# breve of the Cyrillic short i stays, since it makes another letter.
_OPTIONAL_MARK = re.compile(
    "[\u0300-\u0305\u0307-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u0652\u0640\u093c\u00ad\u200d]"
    "|(?<![\u0418\u0438])\u0306"
)
_STEMMER_OF_SCRIPT = {
    "CYRILLIC": "russian",
    "GREEK": "greek",
    "ARABIC": "arabic",
    "DEVANAGARI": "hindi",
    "ARMENIAN": "armenian",
    "TAMIL": "tamil",
}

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

# Languages that share the Latin script are told apart by their commonest words.
_COMMON_WORDS = {
    language: frozenset(words.split()) - STOP_WORDS
    for language, words in {
        "spanish": """al como con cual cuando de del donde el en es esta este fue la las lo los mi
            mis muy para pero por que quien se su sus tengo tu un una y yo""",
        "portuguese": """ao com como da das de dos e em esta eu foi meu meus minha na nao nas nos o
            onde os para por qual quando que quem se sao um uma voce""",
        "french": """au aux avec ce ces dans de des du elle en est et il j je l la le les ma mes moi
            mon ne nous ou pas pour qu quand que quel quelle qui sont sur tu un une vous""",
        "italian": """che chi con cosa da dei del della di dove e gli ha ho il la le mi mia mio nel
            non per quale quando si sono un una""",
        "german": """auf aus bei das dem den der des die du ein eine einen es fur habe hat ich im
            ist mein meine meinem meinen meiner mich mir mit nicht sie sind und von wann war wer wie
            wir wo zu zum bitte immer kein keine nur ohne wenn""",
        "dutch": """aan dat de die een en heb heeft het hoe ik je met mijn naar niet op van voor
            waar wanneer wat zijn""",
        "turkish": "ama ben benim bir bu cok da daha de gibi icin ile mi ne nerede ve",
        "swedish": "ar att den det en ett har hur inte jag med min mitt nar och pa som vad var",
    }.items()
}
COMMON_ELSEWHERE = frozenset[str]().union(*_COMMON_WORDS.values())
_stemmer = cache(lambda language: Stemmer.Stemmer(language, 0))


def normalise(text: str) -> str:
    """Fold case, width and accents."""
    if text.isascii():
        return text.lower()
    bare = _OPTIONAL_MARK.sub("", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).casefold()


def words(normalised: str) -> list[str]:
    if not normalised.isascii():
        return _any_word().findall(normalised)
    found = normalised.encode().translate(_MARKS_TO_SPACES).decode().split()
    if len(normalised) > _LONGEST_WORD and max(map(len, found), default=0) > _LONGEST_WORD:
        return [word[:_LONGEST_WORD] for word in found]
    return found


@cache
def _any_word() -> re.Pattern[str]:
    """`\\w` leaves out combining marks, and so would split Indic words at their vowel signs."""
    marks = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
    rest = rf"(?:[^\W_]|[{marks}])"
    return re.compile(rf"([^\W_]{rest}{{0,{_LONGEST_WORD - 1}}}){rest}*")


def latin_languages(found: list[str]) -> list[str]:
    """Which languages in the Latin script these words are likeliest to be, if not English."""
    if not (common := COMMON_ELSEWHERE.intersection(found)):
        return []
    counts = {language: len(common & known) for language, known in _COMMON_WORDS.items()}
    most = max(counts.values())
    if most < len(STOP_WORDS.intersection(found)) + (len(found) > 8):
        return []
    return [language for language, count in counts.items() if count == most]


def terms(text: str, *, query: bool = False) -> Counter[str]:
    """Count a text's terms. Unspaced scripts give each pair of characters, and each character.

    A query uses the pairs alone where it has any, so that a word does not match its halves.
    """
    if not (text.isascii() or _MORE_THAN_SYMBOLS.search(text)):
        text = text.encode("ascii", "replace").decode()  # ASCII is read several times as fast.
    text = normalise(text)
    found: list[str] = []
    if not text.isascii():
        for run in _UNSPACED_RUN.findall(text):
            found += (run[index : index + 2] for index in range(len(run) - 1))
            if not query or len(run) == 1:
                found += run
        text = _UNSPACED_RUN.sub(" ", text)
    spaced = words(text)
    telling = list(filterfalse(STOP_WORDS.__contains__, spaced))
    found += map(stem, telling)
    # The language is a guess, so its stems only add to those that every text gets.
    for language in latin_languages(spaced):
        own = (_stem_in(language, word) for word in telling if word not in _COMMON_WORDS[language])
        found += filterfalse(set(found).__contains__, own)
    return Counter(found)


def labels_in(text: str) -> set[str]:
    """A term for each such as "option B", whose words say little apart."""
    return {f"{noun}_{mark}" for noun, mark in _LABEL.findall(text.lower())}


def name_parts(text: str) -> set[str]:
    """The terms inside names such as `parseHTTPHeader`. `terms` itself splits at underscores."""
    if not _HUMP.search(text):
        return set()
    runs = set(text.encode("ascii", "replace").translate(_ALL_BUT_LETTERS_TO_SPACES).split())
    names = (run.decode() for run in runs if len(run) >= _SHORTEST_NAME and not run.islower())
    return {part for name in names for part in _parts_of(name)}


@lru_cache(maxsize=20_000)
def _parts_of(name: str) -> tuple[str, ...]:
    parts = [part.lower() for part in _NAME_PART.findall(name)]
    if len(parts) < 2 or len(name) > _LONGEST_NAME:
        return ()
    return tuple(stem(p) for p in parts if len(p) >= _SHORTEST_PART and p not in STOP_WORDS)


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    """By the stemmer of the word's script. For Latin that is Porter's, which never changes."""
    script = "" if word.isascii() else unicodedata.name(word[0], "").partition(" ")[0]
    stemmer = _stemmer(_STEMMER_OF_SCRIPT.get(script, "porter"))
    return str(stemmer.stemWord(_IRREGULAR.get(word, word))) or word


@lru_cache(maxsize=20_000)
def _stem_in(language: str, word: str) -> str:
    return str(_stemmer(language).stemWord(word)) or word


def is_word(term: str) -> bool:
    """As against numbers, names in code, and scripts whose meaning the embedding cannot see."""
    return len(term) > 2 and term.isascii() and term.isalpha()
