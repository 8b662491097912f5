"""What a command line does to files, and which lines of its output tell how it ended."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from itertools import dropwhile, groupby, pairwise
from typing import NamedTuple

from fanfold.memory.work.files import Effect
from fanfold.text.excerpts import one_line

_LOOKS = frozenset(
    """[ for awk basename cat cd column cut diff dirname du echo egrep fd file find grep head jq
    less ls nl printf pwd readlink realpath rg sed sleep sort stat tail test tr tree true uniq wc
    which""".split()  # noqa: SIM905
)
_GIT_LOOKS = frozenset(("blame", "diff", "grep", "log", "ls-files", "rev-parse", "show", "status"))
_WRITES_OPERANDS = frozenset(("mv", "rm", "tee", "touch", "truncate"))
_MAY_WRITE_ANYTHING = re.compile(
    r"\bgit (?:-C \S+ )?(?:am|apply|cherry-pick|clean|merge|pull|rebase|reset|restore|revert"
    r"|stash(?! (?:list|show))|(?:checkout|switch)(?! -[bc]\b))\b"
    r"|(?:^|[ /])(?:autopep8|black|isort|patch|rsync|rustfmt|unzip|yapf|pre-commit)(?: |$)"
    r"|\b(?:fmt|format|fix|codemod|codegen)(?: |$)| --(?:write|fix|in-place|apply)\b|\bgofmt -w"
    r"|\bfind .{0,300} -(?:delete|exec (?!grep|cat|wc|ls))"
    r"|\bxargs (?:-\S{1,40} ){0,9}(?:sed|perl|rm|mv)"
)
_CHECK = re.compile(
    r"(?:^|[ /])(?:pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|mypy|pyright|tsc"
    r"|tsgo|eslint|ruff|flake8|make|gcc|rustc|test|tests|check|build|lint|vet|clippy)(?:[ :]|$)"
)
_LAUNCHERS = frozenset(
    ("-m", "env", "exec", "npx", "poetry", "python", "python3", "run", "sudo", "uv")
)
_HEREDOC = re.compile(r"<<-? ?(['\"]?)(\w+)\1")
_PATH = re.compile(r"(?<![\w@~./-])[\w@~./-]{0,300}\w\.[A-Za-z]\w{0,9}\b")
_PREFIX = re.compile(r"\w+=|(?:do|done|then|else|fi|if|while|time|sudo|[!{}])$")
_OPERATORS = ("&&", "||", ";", "&", "\n", "(", ")")

_EXIT = re.compile(
    r"(?i)(?:exit(?:ed)?(?: with)?[ _](?:code|status)|returncode|killed by signal)\W{0,4}(\d{1,9})"
)
_VERDICT = re.compile(
    r"\b\d+ (?:passed|failed|passing|failing|errors?)\b|^(?:OK|FAILED|PASS|FAIL|ok)\b|^test result"
)
_FAULT = re.compile(
    r"^\s*(?:FAILED|FAIL|ERROR|E {2,}|not ok|fatal|panic|--- FAIL|[✗✕×●] )"
    r"|\berror(?:\[\w+\]| \w+\d)?: |^\s*[\w.]*(?:Error|Exception)\b(?::|$)"
    r"|\b[1-9]\d* (?:failed|failing|errors?)\b"
    r"|command not found|No such file or directory|Permission denied|timed out"
)
_NOISE = re.compile(
    r"^(?:OBSERVATION:|Chunk ID|Wall time|Original token count|Output:|</?\w+>$)"
    r"|^npm (?:error|ERR!) |^\W*$|\[ *\d+%\]$|\[Python Interpreter"
    r"|^[^\s@]{1,60}@[^\s:]{1,100}:.* [#$] ?$|[Dd]ebugger"
)
_CLIENTS_WORDS = re.compile(
    r"(?s)\AOBSERVATION:\n"
    r"|(?<!\n)\n*+\[(?:Python Interpreter|Command finished|The command completed|exit status).*"
)
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_READ_AT_EACH_END, _MOST_FAULTS, _WIDTH = 20_000, 4, 200


class Parsed(NamedTuple):
    only_looks: bool
    changes: tuple[Effect, ...]
    shows: Effect | None
    """What its output is, if that is text of one file. The text itself is left empty."""
    gist: tuple[str, ...]
    """The words that say what is run, the same however the output is piped or trimmed."""


@lru_cache(maxsize=2048)
def parse(command: str) -> Parsed:
    command, documents = _without_documents(command)
    folder, only_looks = "", True
    changes: list[Effect] = []
    gist: list[str] = []
    pipelines = list(_pipelines(re.sub(r"\$\([^()]*\)", "$_", command)))
    for pipeline in pipelines:
        if pipeline[0][0] == "cd":
            folder = posixpath.join(folder, *pipeline[0][1:2])
            continue
        for words in pipeline:
            document = documents.pop(0) if "<<" in words and documents else None
            found = list(_changes(words, document))
            changes += (e._replace(path=e.path and _within(folder, e.path)) for e in found)
            only_looks &= not found and _looks(words)
        if not _looks(pipeline[0]):
            gist += (word for word in _without_redirections(pipeline[0]) if word not in _LAUNCHERS)
    others = [pipeline for pipeline in pipelines if pipeline[0][0] != "cd"]
    shows = _shows(others[0]) if only_looks and len(others) == 1 else None
    shows = shows and shows._replace(path=_within(folder, shows.path))
    return Parsed(only_looks, tuple(changes), shows, (folder, *gist))


def _without_documents(command: str) -> tuple[str, list[str]]:
    """A command with each here-document taken out, and those documents."""
    lines = command.split("\n")
    last = {line.lstrip(): index for index, line in enumerate(lines)}
    kept, documents, index = [], [], 0
    while index < len(lines):
        line, index = lines[index], index + 1
        opening = next((m for m in _HEREDOC.finditer(line) if last.get(m[2], -1) >= index), None)
        if opening:
            end = next(i for i in range(index, len(lines)) if lines[i].lstrip() == opening[2])
            documents.append("\n".join(lines[index:end]))
            line, index = (
                f"{line[: opening.start()]}<< {opening[2]}{line[opening.end() :]}",
                end + 1,
            )
        kept.append(line)
    return "\n".join(kept), documents


def is_check(command: str) -> bool:
    """Tests, builds and linters are run again and again. Anything else may be a one-off."""
    return bool(_CHECK.search(" ".join(parse(command).gist[1:4])))


def _pipelines(command: str) -> Iterator[list[list[str]]]:
    lexer = shlex.shlex(
        command[:4000].replace("\\\n", " "), posix=True, punctuation_chars="();<>|&\n"
    )
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        words = list(lexer)
    except ValueError:
        words = command.split()
    for is_operator, run in groupby(words, lambda w: w.strip("\n") in _OPERATORS or w == "\n"):
        piped = (stage for is_pipe, stage in groupby(run, "|".__eq__) if not is_pipe)
        stages = [words for stage in piped if (words := list(dropwhile(_PREFIX.match, stage)))]
        if stages and not is_operator:
            yield stages


def _within(folder: str, path: str) -> str:
    return posixpath.normpath(posixpath.join("" if path[0] == "~" else folder, path))


def _looks(words: list[str]) -> bool:
    return words[0] in _LOOKS or (words[0] == "git" and not _GIT_LOOKS.isdisjoint(words[1:3]))


def _without_redirections(words: list[str]) -> list[str]:
    cut = next((i for i, word in enumerate(words) if word[:1] in ("<", ">") or word == "&>"), None)
    return words if cut is None else words[: cut - (words[cut - 1] in ("1", "2"))]


def _changes(words: list[str], document: str | None) -> Iterator[Effect]:
    program, plain = posixpath.basename(words[0]), _without_redirections(words)
    operands = [word for word in plain[1:] if word and word[0] != "-"]
    written = []
    for sign, target in pairwise(words):
        if sign in (">", ">>", "&>") and target and not target.startswith("/dev/"):
            if plain == ["cat"] and sign == ">" and document is not None:
                yield Effect("wrote", target, document)
            else:
                written.append(target)
    if program in ("sed", "perl") and any(re.match(r"-[a-zA-Z]*i|--in-place", w) for w in plain):
        written += [word for word in operands[1:] if " " not in word] or ["*"]
    elif program in _WRITES_OPERANDS or plain[:2] in (["git", "mv"], ["git", "rm"]):
        written += operands[program == "git" :]
    elif program in ("cp", "install", "ln"):
        written += operands[-1:]
    elif _MAY_WRITE_ANYTHING.search(" ".join(word for word in plain if " " not in word)):
        named = [word for word in operands if _PATH.fullmatch(word)]
        is_narrow = named and named[-1] == operands[-1] and ("--" in plain or "git" not in plain)
        if program == "find" or not _looks(words):
            is_narrow = is_narrow and program not in ("find", "patch", "unzip", "xargs")
            yield from (Effect("touched", path) for path in (named if is_narrow else [""]))
    elif (
        not _looks(words) and program != "git"
    ):  # Code that is given inline may write what it names.
        code = " ".join(
            [document or "", *(word for word in operands if " " in word or "(" in word)]
        )
        yield from (Effect("touched", path) for path in dict.fromkeys(_PATH.findall(code)))
    for path in written:
        is_plain = not set(path) & set("*?$`{")
        yield Effect("changed", path) if is_plain else Effect("touched", "")


def _shows(pipeline: list[list[str]]) -> Effect | None:
    (program, *rest), *filters = pipeline
    if not all(f[0] in ("head", "tail") or _is_range(f) for f in filters) or not rest:
        return None
    *options, path = rest
    flags = "".join(word[1:] for word in options if word[:1] == "-")
    operands = [word for word in options if word[:1] != "-" and not word.lstrip("+").isdigit()]
    if not _PATH.fullmatch(path):
        return None
    if program in ("cat", "nl", "head", "tail") and not (
        operands or set(flags) - set("nba0123456789")
    ):
        return Effect("read" if program in ("cat", "nl") and not filters else "saw", path)
    if program == "grep" and len(operands) == 1 and not set(flags) - set("nABCEFiw0123456789"):
        return Effect(
            "saw", path, old="grep" + "n" * ("n" in flags) + "C" * bool(set(flags) & set("ABC"))
        )
    return Effect("saw", path) if _is_range([program, *options]) else None


def _is_range(words: list[str]) -> bool:
    return words[:2] == ["sed", "-n"] and bool(re.fullmatch(r"\d+,[\d$]+p", "".join(words[2:])))


def shown_by(shows: Effect, output: str) -> Iterator[Effect]:
    """The stretches of a file in the output of a command that only shows it."""
    if not shows.old:
        yield shows._replace(text=output)
        return
    if "n" in shows.old:
        output = re.sub(r"(?m)^(\d+)[:-]", r"\1→", output)
    for part in output.split("\n--\n") if {*"nC"} & {*shows.old[4:]} else ():
        yield Effect("saw", shows.path, part)


def bare(output: str) -> str:
    """Output without what the client puts around it."""
    if found := re.search(r"(?s)(?:^Output:\n|<output>\n)(.*?)(?:</output>\s*)?\Z", output, re.M):
        return found[1]
    return _CLIENTS_WORDS.sub("", output)


class Ending(NamedTuple):
    failed: bool
    lines: tuple[str, ...]
    """The failing tests and their errors, and the verdict."""


@lru_cache(maxsize=512)
def ending(output: str) -> Ending:
    if len(output) > 2 * _READ_AT_EACH_END:
        output = f"{output[:_READ_AT_EACH_END]}\n{output[-_READ_AT_EACH_END:]}"
    output = _COLOUR.sub("", output.partition("<system-reminder>")[0])
    lines = [line.rstrip() for line in output.splitlines() if not _NOISE.search(line)]
    codes = _EXIT.findall(f"{output[:300]}\n{output[-300:]}")
    verdict = [line.strip("= ") for line in lines if _VERDICT.search(line)][-1:]
    faults = [line for line in lines if _FAULT.search(line) and line.strip("= ") not in verdict]
    # A pipe into `head` hides the status, so the words count even after a zero.
    failed = bool(faults or any(map(_FAULT.search, verdict)) or (codes and int(codes[-1])))
    if verdict and not _FAULT.search(verdict[0]) and not (codes and int(codes[-1])):
        failed, faults = False, []
    faults.sort(key=lambda line: not line.lstrip().startswith(("FAILED", "--- FAIL", "not ok")))
    named, errors = faults[: _MOST_FAULTS // 2], faults[_MOST_FAULTS // 2 :]
    errors.sort(key=lambda line: line.lstrip().startswith("FAILED"))
    telling = [*list(dict.fromkeys([*named, *errors]))[:_MOST_FAULTS], *verdict]
    telling = telling or [line for line in lines if not _EXIT.search(line)][-1 - failed :]
    return Ending(failed, tuple(one_line(line, _WIDTH) for line in telling))
