"""Every regular expression in fanfold, and texts that make a careless one slow."""

import ast
import importlib
import pkgutil
import random
import re
from pathlib import Path
from re import _constants as op
from re import _parser

import fanfold

_CALLS = ("compile", "match", "fullmatch", "search", "findall", "finditer", "sub", "split")
_ANCHORED = {"match", "fullmatch"}
_SAMPLES = "a1 \nA_.-/<#x汉"
_HEX = random.Random(0).randbytes(32).hex()

AWKWARD = {
    "minified JSON": '{"email":"u1@ex.org","id":1},',
    "hex": _HEX,
    "base64": "aGVsbG8+d29y/GQx",
    "Chinese": "今天天气很好我们去公园",
    "shifts": "<< a ",
    "blank lines": "\n",
    "indented blank lines": "  \n",
    "spaces": " ",
    "letters": "a",
    "digits": "1",
    "dotted": "a.",
    "backslashes": "\\",
    "unclosed tags": "<a><b>",
    "unclosed SEARCH blocks": "f.py\n<<<<<<< SEARCH\nold\n=======\n",
    "unclosed reminders": "<system-reminder>x ",
    "unclosed fences": "```bash\nls ",
    "unclosed quotes": "“a ",
}
"""Each is repeated to the size that is wanted."""


def patterns():
    """Each as where it is, the pattern, and whether it is only ever tried at a text's start."""
    package = Path(fanfold.__file__).parent
    trees = {path: ast.parse(path.read_text()) for path in package.rglob("*.py")}
    found = {}
    for module in pkgutil.walk_packages([str(package)], "fanfold."):
        if "migrations" in module.name or module.name.endswith("__main__"):
            continue
        loaded = importlib.import_module(module.name)
        tree = trees[Path(loaded.__file__)]
        for name, value in vars(loaded).items():
            uses = _uses(tree, name)
            for pattern in _compiled_in(value):
                is_anchored = pattern is value and bool(uses) and uses <= _ANCHORED
                found.setdefault(pattern, (f"{module.name}.{name}", pattern, is_anchored))
        for call in ast.walk(tree):
            match call:
                case ast.Call(ast.Attribute(ast.Name("re"), how), [ast.Constant(text), *_]):
                    if how in _CALLS and how != "compile":
                        where = f"{module.name}:{call.lineno}"
                        found[text, how] = (where, re.compile(text), how in _ANCHORED)
    return list(found.values())


def _compiled_in(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _compiled_in(item)


def _uses(tree, name):
    """The methods that are called on it, with "other" if it is also passed around."""
    loads = [n for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id == name]
    methods = [n.attr for n in ast.walk(tree) if isinstance(n, ast.Attribute) and n.value in loads]
    return {*methods, *["other"] * (len(loads) - 1 > len(methods))} - {"pattern"}


def awkward_texts(pattern):
    """Each as an opening and a piece to repeat: up to every loop of the pattern, and round it."""
    loops = []
    _walk(_parser.parse(pattern.pattern, pattern.flags), "", loops)
    texts = {("", piece) for piece in AWKWARD.values()}
    for opening, body in loops:
        texts |= {(opening, body), ("", opening + body), ("", f"{opening}{body} ")}
    return sorted(text for text in texts if text[1])


def _walk(nodes, text, loops):
    """Gives `text` and then something that these nodes match."""
    for kind, value in nodes:
        if kind is op.BRANCH:
            text = [_walk(branch, text, loops) for branch in value[1]][0]  # noqa: RUF015
        elif kind is op.SUBPATTERN:
            text = _walk(value[3], text, loops)
        elif kind is op.ATOMIC_GROUP:
            text = _walk(value, text, loops)
        elif kind in (op.ASSERT, op.ASSERT_NOT):
            _walk(value[1], text, loops)
        elif kind in (op.MAX_REPEAT, op.MIN_REPEAT, op.POSSESSIVE_REPEAT):
            least, most, inner = value
            body = _walk(inner, text, loops)[len(text) :]
            if most > 1000:
                single = _characters(*inner[0]) if len(inner) == 1 else []
                loops += ((text, piece) for piece in {body, *single})
            text += body * least
        elif kind is op.GROUPREF:
            text += "a"
        else:
            text += "".join(_characters(kind, value)[:1])
    return text


def _characters(kind, value):
    if kind is op.LITERAL:
        return [chr(value)]
    if kind not in (op.IN, op.ANY, op.NOT_LITERAL):
        return []
    single = re._compiler.compile(_parser.SubPattern(_parser.State(), [(kind, value)]), re.DOTALL)
    listed = [chr(item) for how, item in value if how is op.LITERAL] if kind is op.IN else []
    return [character for character in (*_SAMPLES, *listed[:2]) if single.match(character)]
