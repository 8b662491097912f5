"""Which words of a user's turn that person wrote. In doubt they did not.

Files, web pages and tool output arrive in user turns too, pasted by people or put there by clients.
Such text can imitate any closing mark, so it runs to the last one, or else to the end.
"""

import re
from functools import lru_cache

from fanfold.message import Message, is_text

_LOOKED_AT = 200_000
_FLAGS = re.IGNORECASE | re.VERBOSE | re.MULTILINE
_DOCUMENT = r"""(?:files?|readme|pages?|sites?|e-?mails?|letters?|texts?|docs?|documents?|articles?
    |logs?|outputs?|results?|prompts?|configs?|contents?|posts?|tickets?|guide|policy|snippet
    |transcript|https?://\S{1,300}|[\w/-]{1,100}\.(?:md|txt|rst|py|js|ts|json|ya?ml|toml|html|pdf))"""
_OWN_LIST = r"""(?:rules?|preferences?|remember|mind|chat|conversation|deal|things?|notes?|important
    |requests|instructions|guidelines|constraints|conventions|reminders?|from\ now\ on
    |going\ forward|in\ future|always|never|also|btw|fyi|please|heads.up)"""
# Translate, summarise, check; this, the following; wrote, says; a file, a letter, a page.
_LEADS_IN_OTHER_LANGUAGES = r"""
      \b(?:tradu[cziy]|r[eé]sum[ae]|riassum|corrig|revis[ae]\b|übersetz|korrigier
        |fasse?\ .{0,200}zusammen
        |vertaal|siguiente|seguinte|suivant|seguente|folgend|esto\b|isto\b|ceci\b|voici|aqu[ií]\b
        |escribió|escreveu|a\ écrit|schrieb|dice\b|diz\b|archivo|arquivo|fichier|datei|correo
        |перевед|перескаж|проверь|исправь|следующ|вот\b|написал|пишет|файл|письм|стать|текст)
    | 翻译|翻譯|总结|總結|以下|下面|如下|这段|这封|文件|邮件|写道|翻訳|要約|次の|ファイル|メール
    | 번역|요약|다음|अनुवाद|सारांश|निम्न|ترجم"""

_MAY_HOLD_A_PASTE = re.compile(r"""[\n`"“„«「『<>:：\['](?<!\w')""")
_OPENS_A_BLOCK = re.compile(r'```|~~~|"""|<(?P<tag>[A-Za-z][\w-]*+)[^<>\n]*+>')
_QUOTED = re.compile(
    r"""^(?:>|[ ]{4}|\t)[^\n]*                                    # a quoted or indented line
    | ["“][^"“”]{40,}["”] | (?<!\w)'[^\n]{40,600}?'(?!\w)         # a long quotation
    | „[^„“]{20,}“ | «[^«»]{20,}» | [「『][^「『」』]{10,}[」』] | “[^“”]{10,}[。！？]”
    | (?<=[,:][ ])["“][^"“”]+[.!?]["”]                            # direct speech
    """,
    _FLAGS,
)
_OPENS_A_DOCUMENT = re.compile(
    rf"""
      ^(?:-{{3,}} | ={{3,}} | \$\ \S | diff\ --git | [ \t]*\d+(?:\t|→|\ \|\ ) | [{{\[]\s*["{{]
         | (?:from|to|subject|title|url|source):\ \S | dear\ [^\n]{{1,60}}\n
         | (?:observation|stdout|stderr|exit\ (?:code|status)|return\ ?code|traceback)\b
         | (?:(?:tool|command|function|execution|search)\ )?(?:output|results?|response)\b
           [^\n]{{0,80}}:
         | \[[^\]\n]{{2,200}}\](?:\ result:|[ ]*\n)
         | [\w./-]+\.\w{{1,5}}[ ]*\n
         | \#{{1,6}}\ (?![^\n]{{0,20}}\b{_OWN_LIST}\b[^\n]{{0,20}}$)
         # A line that introduces what follows, unless that is the author's own list.
         | (?=[^\n]{{1,300}}[:：][ \r]*$)
           (?P<label>(?:(?![^\n]*\b{_OWN_LIST}\b)|(?=[^\n]*\b(?:{_DOCUMENT}|their|his|her)\b))
           [^\n]{{1,300}})[:：][ \r]*$ )
    """,
    _FLAGS,
)
_LEADS_TO_A_DOCUMENT = re.compile(
    rf"""
      (?P<lead>\b(?<!rule\ for\ )(?<!rules\ for\ )
          (?:this|these|following|below|here|pasted?|pasting|forward(?:ed|ing)|says|said
                   |wrote|reads|got|sent|translate|proofread|summari[sz]e|rewrite|review)\b
        (?![^\n:]{{0,80}}\b(?:rules?|preferences?|remember|mind|chat|conversation|on|deal|thing)\b)
        [^\n:.!]{{0,80}})(?::\s|[?.]?\r?\n\r?\n)
    | (?P<foreign>(?:{_LEADS_IN_OTHER_LANGUAGES})[^\n:：.!。]{{0,80}})
        (?::\s|：|[?.？。]?\r?\n)
    | (?P<ask>\b(?:wrong\ with|think\ (?:of|about)|check|look\ at|improve|explain|make\ sense\ of
                  |thoughts\ on|feedback\ on|is|does|attached)\ (?:[\w']+\ ){{0,3}}{_DOCUMENT}\b
        [^\n.!]{{0,60}})[?.]?\r?\n
    """,
    _FLAGS,
)
_BREAK = re.compile("[:：\n]")
_MAY_HOLD_A_QUOTE = re.compile(r"""["“„«「『>\t'](?<!\w')""")
# A model with no tool calls acts by writing such a block, and the next turn is what that printed.
_ENDS_IN_AN_ACTION = re.compile(
    r"(?:```(?:bash|sh|shell|\w+_command)\n(?:(?!```).)*```|</\w+>|\nAction[\w ]*:[^\n]*)\s*\Z",
    re.DOTALL,
)


def own_words(message: Message, previous: Message | None) -> str:
    """The author's text, with a line break wherever something else stood."""
    parts = [message.text]
    if isinstance(message.content, tuple):
        parts = [part["text"] for part in message.content if is_text(part)]
    if len(parts) == 1 and not _MAY_HOLD_A_PASTE.search(parts[0]):
        return parts[0]
    text = "\n".join(_without_blocks(part[:_LOOKED_AT]) for part in parts).strip("\r\n")
    if (
        previous
        and previous.role == "assistant"
        and _ENDS_IN_AN_ACTION.search(previous.text[-2000:])
    ):
        text = text.partition("\n")[0]
    text = _before_any_document(text[:4000])
    return _QUOTED.sub("\n", text) if "    " in text or _MAY_HOLD_A_QUOTE.search(text) else text


@lru_cache(maxsize=256)  # A message is read when it is logged, and again when it folds.
def _before_any_document(text: str) -> str:
    found = [_OPENS_A_DOCUMENT.search(text)]
    # A lead ends at a colon or with its line. Its pattern is slow, so it skips earlier sentences.
    if first := _BREAK.search(text):
        sentence = max(text.rfind(end, 0, max(0, first.start() - 2)) for end in (". ", "! "))
        last = max(map(text.rfind, ":：\n"))
        found.append(_LEADS_TO_A_DOCUMENT.search(text, sentence + 1, last + 2))
    if document := min(filter(None, found), key=re.Match.start, default=None):
        return text[: document.end(document.lastgroup) if document.lastgroup else document.start()]
    return text


def _without_blocks(text: str) -> str:
    kept, position = [], 0
    while opening := _OPENS_A_BLOCK.search(text, position):
        kept.append(text[position : opening.start()])
        closing = f"</{opening['tag']}>" if opening["tag"] else opening[0]
        if (end := text.rfind(closing, opening.end())) >= 0:
            position = end + len(closing)
        elif opening["tag"] and kept[-1][-1:] not in ("", "\n"):  # A tag that a sentence names.
            return "\n".join([*kept[:-1], text[position:].partition("\n")[0]])
        else:
            position = len(text)
    return "\n".join([*kept, text[position:]])
