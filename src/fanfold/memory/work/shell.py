"""What a command line does to files. Whatever is not known only to read may write what it names."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import dropwhile, takewhile
from typing import NamedTuple

from fanfold.memory.work import effects
from fanfold.memory.work.effects import EVERY_FILE, Effect, joined
from fanfold.memory.work.shell_syntax import UNKNOWN, Command, commands_in


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_READERS = _set(
    """[ ag awk basename bat cat cmp column comm cut date df diff dirname du echo egrep fd fgrep
    file find grep head hexdump jq less ls lsof md5sum nl od printenv printf ps pwd readlink
    realpath rg sed set sha256sum sleep sort stat tac tail test tr tree true type uniq wc which"""
)
_GIT_READERS = _set(
    "blame cat-file diff grep log ls-files ls-tree merge-base rev-list rev-parse show status"
)
_GIT_WRITERS = _set(
    "am apply checkout cherry-pick clean merge pull rebase reset restore revert stash switch"
)
_UTILITIES = _set("cat chmod cp echo ln mkdir mv printf rm rmdir tee touch true")
"""These print an error if they fail."""
_REWRITERS = _set(
    "autopep8 black isort patch pre-commit rsync rustfmt unzip yapf checkout codegen codemod"
)
_REWRITES = re.compile(
    r"(?:\w+:)?(?:fmt|format|fix)(?::(?!check)\w+)?|--(?:write|fix|in-place|apply)"
)
_ONLY_CHECKS = _set("--check --diff --dry-run -check")
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|php|perl|(?:ba|z)?sh|bun|deno|tsx|source|\.")
_LAUNCHERS = _set("-m bunx command env exec nohup npx pdm poetry run sudo time timeout uv uvx")
_RUNNERS = _set("pytest py.test unittest tox nox jest vitest mocha ctest rspec phpunit bats prove")
_CHECKERS = _set("mypy pyright tsc tsgo eslint ruff flake8 make biome golangci-lint shellcheck")
_TEST = re.compile(r"(?<![a-z])(?:py|unit|doc|nex)?tests?(?![a-z])")
_CHECK = re.compile(r"(?:type-?)?check|build|lint|vet|clippy|compile")
_RUNS_TASKS = _set("bun just make mise npm pnpm task turbo yarn")
_TAKES_TASKS = _RUNS_TASKS | _set("cargo deno dotnet go gradle gradlew mix mvn mvnw swift")
_NOT_A_RUN = _set("add install --collect-only --help --version")
PATH = re.compile(r"(?<![\w@~./-])[\w@~./-]{0,300}\w\.[A-Za-z]\w{0,9}\b")
_ANY_FILE = re.compile(rf"(?:\$(?:_|f|file)|[\w./-]*\*[\w./*-]*)?{UNKNOWN}")
"""What xargs or a loop is given, or a pattern."""
_DEEPEST = 3
_LONGEST = 30_000  # Characters. The parser is slow on some texts that are far longer.


class View(NamedTuple):
    """Output that is the text of one file."""

    path: str
    first: int
    """The number of its first line, or 0 if that is not known."""
    most: int | None
    """How many lines were asked for, if not all."""
    is_numbered: bool


class Line(NamedTuple):
    folder: str
    """Where its work is done."""
    only_looks: bool = False
    effects: tuple[tuple[Effect, bool], ...] = ()
    """Each with whether the line's success proves it."""
    view: View | None = None
    gist: tuple[str, ...] = ()
    """The words that say what is run, the same however the output is piped or trimmed."""
    runs_tests: bool = False
    is_check: bool = False
    """Tests, builds and linters are run again and again. Anything else may be a one-off."""
    hides_status: bool = True
    """It may exit with 0 though its work failed, as after `| tail`."""
    fails_aloud: bool = False
    """It prints something unless all of it worked."""
    is_patch: bool = False


@lru_cache(maxsize=1024)
def parse(line: str, folder: str = "") -> Line:
    if "*** Begin Patch" in line and (patch := re.match(r"(?:cd (\S+) && )?apply_?patch\b", line)):
        folder = joined(folder, patch[1]) if patch[1] else folder
        changes = tuple((effect.within(folder), True) for effect in effects.of_patch(line))
        return Line(folder, effects=changes, hides_status=False, is_patch=True)
    commands = commands_in(line, folder) if len(line) <= _LONGEST else None
    if not commands:
        named = dict.fromkeys(PATH.findall(line)) if commands is None else ()
        return Line(folder, effects=tuple((Effect("touched", p), False) for p in named))
    commands = [inner for command in commands for inner in _really_run(command)]
    fails_aloud = all(map(_fails_aloud, commands))
    changes = tuple(
        (_placed(effect, command.folder), command.is_certain and (command.decides or fails_aloud))
        for command in commands
        for effect in _effects(command)
    )
    working = [command for command in commands if not _only_looks(command)]
    gist = tuple(word for command in working if not command.is_filter for word in command.words)
    return Line(
        folder=(working or commands)[-1].folder.replace(UNKNOWN, "?"),
        only_looks=not working,
        effects=changes,
        view=None if working else _view(commands),
        gist=gist,
        runs_tests=any(_runs_tests(command.words) for command in working),
        is_check=any(_is_check(command.words) for command in working),
        hides_status=not all(command.decides for command in working),
        fails_aloud=fails_aloud,
    )


def _really_run(command: Command, depth: int = 0) -> list[Command]:
    """What `xargs`, `find -exec` and `sh -c` are given to run."""
    words = command.words = _unwrapped(command.words)
    program, inner = _program(words), None
    if program == "xargs" or (program == "find" and "-exec" in words):
        run = words[words.index("-exec") + 1 :] if program == "find" else words[1:]
        run = list(dropwhile(lambda word: re.match(r"-|\d+$|\{\}", word), run)) or ["echo"]
        run = [word.replace("{}", "$_") for word in run]
        inner = [replace(command, words=[*run, UNKNOWN], is_certain=False)]
    elif program in ("sh", "bash", "zsh") and words[1:2] in (["-c"], ["-lc"]) and words[2:]:
        inner = commands_in(words[2].removesuffix(UNKNOWN), command.folder)
        for each in inner or ():
            each.is_certain &= command.is_certain
            each.decides &= command.decides
        if inner:
            inner[-1].targets += command.targets
    if not inner or depth > _DEEPEST:
        return [command]
    return [found for each in inner for found in _really_run(each, depth + 1)]


def _unwrapped(words: list[str]) -> list[str]:
    """`uv run python -m pytest` is `pytest`."""

    def launches(word: str) -> bool:
        return word in _LAUNCHERS or bool(re.fullmatch(r"\w+=.*|\d+[smh]?", word))

    rest = list(dropwhile(launches, words))
    if rest[1:2] in (["-m"], ["exec"]) and rest[2:]:
        rest = rest[2:]
    return rest or words


def _program(words: list[str]) -> str:
    return posixpath.basename(words[0])


def _operands(words: list[str]) -> list[str]:
    return [word for word in words[1:] if word and word[0] != "-"]


def _git_words(words: list[str]) -> list[str]:
    """From the subcommand on."""
    rest = words[1:]
    while rest and rest[0].startswith("-"):
        rest = rest[2 if rest[0] in ("-C", "-c") else 1 :]
    return rest or [""]


def _only_looks(command: Command) -> bool:
    words, program = command.words, _program(command.words)
    if any(not target.startswith("/dev/") for _, target in command.targets):
        return False
    if program == "git":
        verb, *rest = _git_words(words)
        lists = verb in ("branch", "remote", "stash", "worktree")
        asks = rest[:1] in (["list"], ["show"], ["-v"], ["-vv"], ["-a"], ["--show-current"])
        return verb in _GIT_READERS or (lists and (asks or (verb != "stash" and not rest)))
    return program in _READERS and not _writes_in_place(words)


def _writes_in_place(words: list[str]) -> bool:
    flag = {
        "sed": r"-[a-zA-Z]*i|--in-place",
        "perl": r"-[a-z0]*i",
        "awk": r"inplace|.*> *\"",
        "sort": r"-[a-z]*o|--output",
        "find": r"-delete|-exec|-ok|-fprint",
    }.get(_program(words))
    return bool(flag) and any(re.match(str(flag), word) for word in words[1:])


def _fails_aloud(command: Command) -> bool:
    is_muted = any(sign[0] in "2&" for sign, _ in command.targets)
    return _program(command.words) in _UTILITIES and command.is_certain and not is_muted


def _placed(effect: Effect, folder: str) -> Effect:
    placed = effect.within(folder)
    return Effect("touched", EVERY_FILE) if UNKNOWN in placed.path else placed


def _effects(command: Command) -> Iterator[Effect]:
    words, document = command.words, command.document
    for sign, target in command.targets:
        if words == ["cat"] and sign == ">" and document and UNKNOWN not in document:
            yield Effect("wrote", target, document)
        elif not target.startswith("/dev/"):
            yield Effect("changed", target)
    if not _only_looks(Command(words, "", True, True)):
        yield from _program_effects(words, document or "")


def _program_effects(words: list[str], document: str) -> Iterator[Effect]:
    program, operands = _program(words), _operands(words)
    if program == "git":
        yield from _git_effects(words)
    elif program == "rm":
        yield from (Effect("removed", path) for path in operands)
    elif program in ("mv", "cp", "ln", "install") and len(operands) > 1:
        # The last may be a folder, and with -n or -u nothing may happen.
        is_plain = len(operands) == 2 and not re.search(r" -\w*[nuit]", " ".join(words))
        if program == "mv":
            yield from (Effect("removed" if is_plain else "tried", path) for path in operands[:-1])
        is_file = is_plain and PATH.fullmatch(operands[-1])
        yield Effect("changed" if is_file else "tried", operands[-1])
    elif program == "tee":
        yield from (Effect("changed", path) for path in operands if not path.startswith("/dev/"))
    elif program in ("touch", "truncate"):
        yield from (Effect("changed", path) for path in operands if not path.isdigit())
    elif program == "find":
        yield Effect("touched", EVERY_FILE)
    elif program in ("sed", "perl") and _writes_in_place(words):
        # An expression may look like a path, but not like the name of a file.
        named = [word for word in operands[1:] if PATH.fullmatch(word) or UNKNOWN in word]
        yield from (Effect("tried", path) for path in dict.fromkeys([*named, *operands[-1:]]))
    elif _rewrites(words) and program in _RUNS_TASKS and not any(map(PATH.fullmatch, operands)):
        yield Effect("formatted", EVERY_FILE)
    elif _rewrites(words):
        named = [word for word in operands if PATH.fullmatch(word)]
        is_narrow = named[-1:] == operands[-1:] != [] and program not in ("patch", "tar", "unzip")
        yield from (Effect("touched", path) for path in (named if is_narrow else [EVERY_FILE]))
    elif program not in _UTILITIES and not _is_check(words):
        if _INTERPRETER.fullmatch(program) and operands and PATH.fullmatch(operands[0]):
            words = [word for word in words if word != operands[0]]  # The script is only read.
        named = [word for word in words[1:] if re.fullmatch(r"[\w@~./][\w@~./-]*\w/?", word)]
        named += PATH.findall(" ".join([*words[1:], document]))
        named += filter(_ANY_FILE.fullmatch, words[1:])
        yield from (Effect("touched", path) for path in dict.fromkeys(named))


def _git_effects(words: list[str]) -> Iterator[Effect]:
    verb, *rest = _git_words(words)
    starts_branch = verb in ("checkout", "switch") and rest[:1] in (["-b"], ["-c"]) and not rest[2:]
    if verb in ("mv", "rm") and "--cached" not in rest:
        yield from _program_effects([verb, *rest], "")
    elif verb in _GIT_WRITERS and not starts_branch and rest[:1] != ["--soft"]:
        named = rest[rest.index("--") + 1 :] if "--" in rest else []
        if verb == "restore" or (
            verb == "checkout" and rest and "/" in rest[-1] and PATH.fullmatch(rest[-1])
        ):
            named = named or _operands([verb, *rest])
        if named and "." not in named and "-C" not in words:
            yield from (Effect("tried", path) for path in named)
        else:
            yield Effect("touched", EVERY_FILE)


def _rewrites(words: list[str]) -> bool:
    """Formatters and the like, which change files that they do not name."""
    if not _ONLY_CHECKS.isdisjoint(words):
        return False
    formats = re.search(r"fmt|prettier|imports", _program(words)) and "-w" in words
    if _program(words) == "tar":
        return bool(re.fullmatch(r"-?[a-wyz]{0,9}x[a-z]{0,9}|--extract", "".join(words[1:2])))
    tasks = takewhile(lambda word: word[:1] != "-", words[1:4])
    asked = [*tasks, *(word for word in words if word.startswith("--"))]
    is_known = not _REWRITERS.isdisjoint([_program(words), *words[1:3]])
    return bool(formats or is_known or any(map(_REWRITES.fullmatch, asked)))


def _runs_tests(words: list[str]) -> bool:
    program = _program(words)
    if not _NOT_A_RUN.isdisjoint(words):
        return False
    if program in _RUNNERS or words[:2] == ["make", "check"]:
        return True
    if program in _TAKES_TASKS or _INTERPRETER.fullmatch(program):
        named = (word for word in words[1:6] if " " not in word and "\n" not in word)
        return any(_TEST.search(posixpath.basename(word)) for word in named)
    return "/" in words[0] and bool(_TEST.search(program))


def _is_check(words: list[str]) -> bool:
    program, tasks = _program(words), _operands(words)[:4]
    if program in _TAKES_TASKS and _NOT_A_RUN.isdisjoint(words):
        checks = any(_CHECK.match(task) or task in _CHECKERS for task in tasks)
        return checks or _runs_tests(words) or (program == "make" and not tasks)
    return (program in _CHECKERS and program != "make") or _runs_tests(words)


def _view(commands: list[Command]) -> View | None:
    source, *filters = commands
    *options, path = source.words
    if len(filters) > 1 or not all(command.is_filter for command in filters):
        return None
    if not options or path.startswith("-") or UNKNOWN in source.folder + path:
        return None
    is_numbered = options in (["cat", "-n"], ["nl", "-ba"])
    if is_numbered or options == ["cat"]:
        span = _span(filters[0].words) if filters else (1, None)
    else:
        span = None if filters else _span(options)
    return span and View(joined(source.folder, path), *span, is_numbered)


def _span(words: list[str]) -> tuple[int, int | None] | None:
    """The first line that a filter lets through, and how many."""
    written = " ".join(words)
    if found := re.fullmatch(r"sed -n (\d{1,9}),(\d{1,9})p", written):
        return int(found[1]), int(found[2]) - int(found[1]) + 1
    if found := re.fullmatch(r"(head|tail)(?: -(?:n ?)?(\d{1,9}))?", written):
        return int(found[1] == "head"), int(found[2] or 10)
    return None


def covers(wider: tuple[str, ...], narrower: tuple[str, ...]) -> bool:
    """Whether one check runs all that another does, as `pytest` does for `pytest tests/a.py`."""

    def parts(gist: tuple[str, ...]) -> tuple[list[str], list[str]]:
        plain = [w for w in gist[1:] if not re.fullmatch(r"-[qvsx]+|--tb.*|--no-header|run", w)]
        paths = [word for word in plain if re.search(r"^[^-].*[/.]|^\.$|^tests$", word)]
        return [word for word in plain if word not in paths], paths

    def holds(folder: str, path: str) -> bool:
        folder, path = (re.sub(r"^\./|\.\.\.\0?$|^\.$", "", each) for each in (folder, path))
        return path == folder or path.startswith((folder.rstrip("/") + "/", folder + "::"))

    (options, folders), (others, paths) = parts(wider), parts(narrower)
    selects = others[len(options) :][:1] in ([], ["-k"], ["-run"], ["-t"])
    if wider[:1] != narrower[:1] or others[: len(options)] != options or not selects:
        return False
    is_everything = not folders or any(holds(folder, "") for folder in folders)
    return is_everything or (bool(paths) and all(any(holds(f, p) for f in folders) for p in paths))
