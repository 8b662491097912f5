"""The toolchains that the user's shell would find, and which parts of them commands may read.

Only named parts of a recognised installation are shown, never the folder around them: that is
where `credentials.toml`, `.npmrc`, `.condarc` and `pip.conf` lie. Nothing that the model can write
decides what is shown, except that a project's virtual environment may name a Python.
"""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fanfold.sandbox import mounts

_PROGRAMS = """
    python python3 pip pip3 pyenv uv uvx conda mamba micromamba poetry pdm hatch pipenv tox nox
    pytest ruff mypy node npm npx yarn pnpm bun deno cargo rustc rustup go gofmt java ruby cmake
"""
_PYTHON = "bin include lib lib64 pyvenv.cfg"
# What marks a folder as an installation, and its parts. Both are patterns.
_INSTALLATIONS = {
    "pyvenv.cfg": _PYTHON,
    "lib/py*3*/os.py": _PYTHON,
    "conda-meta": "bin condabin include lib lib64 libexec share ssl *-conda-* conda-meta/history",
    "shims": "bin libexec plugins *env.d shims version",  # pyenv and its kin
    "lib/node_modules": "bin include lib",
    "bin/rustup": "bin",
    "src/runtime": "api bin go.env lib pkg src VERSION",  # Go
    "lib/jrt-fs.jar": "bin conf lib release",  # Java
    "Cellar": "bin Cellar include lib opt",  # Homebrew
}
_VERSION_FILES = (".python-version", ".ruby-version", "rust-toolchain", "rust-toolchain.toml")
_CHOICES = """
    CONDA_DEFAULT_ENV CONDA_PREFIX GOROOT GOTOOLCHAIN JAVA_HOME PYENV_ROOT PYENV_VERSION
    RUSTUP_TOOLCHAIN VIRTUAL_ENV
"""
_PROJECT_ENVIRONMENTS = (".venv", "venv", "env")
_DEEPEST_PROGRAM = 5
_LONGEST_CONFIG = 1 << 16


@dataclass(frozen=True)
class Toolchains:
    paths: list[Path]
    variables: dict[str, str]


def find(folder: Path, is_writable: Callable[[Path], bool], *, offline: bool) -> Toolchains:
    """`is_writable` says whether the model could have put something at a path."""
    variables = {name: os.environ[name] for name in _CHOICES.split() if os.environ.get(name)}
    search = os.get_exec_path()
    if environment := _environment(folder):
        variables["VIRTUAL_ENV"] = str(environment)
        search.insert(0, str(environment / "bin"))
    # fanfold's own Python comes last, for a machine that has no other.
    search += ["/usr/bin", "/bin", str(Path(sys.executable).parent)]
    variables["PATH"] = os.pathsep.join(dict.fromkeys(search))

    trusted = [
        place for place in search if Path(place).is_absolute() and not is_writable(Path(place))
    ]
    found = (shutil.which(name, path=place) for place in trusted for name in _PROGRAMS.split())
    fixed = (Path(program) for program in found if program and not is_writable(Path(program)))
    programs = [link for program in fixed for link in mounts.links(program)]
    projects = [
        config.parent for depth in ("*", "*/*") for config in folder.glob(f"{depth}/pyvenv.cfg")
    ]
    for one in filter(None, [environment, *projects]):
        programs += _interpreter(one)
    programs = [program for program in programs if not is_writable(program)]

    prefixes = {up for program in programs for up in program.parents[:_DEEPEST_PROGRAM]}
    prefixes |= {Path(variables[name]) for name in ("CONDA_PREFIX", "GOROOT") if name in variables}
    paths = [part for prefix in prefixes if not is_writable(prefix) for part in _parts(prefix)]
    paths += [up / name for up in folder.parents for name in _VERSION_FILES]
    for name, root, parts in _homes(offline):
        if root.is_dir() and not is_writable(root):
            variables[name] = str(root)
            paths += [part for pattern in parts.split() for part in root.glob(pattern)]
    wanted = {path for path in (*programs, *paths) if path.exists() and not is_writable(path)}
    return Toolchains(sorted(wanted), variables)


def _environment(folder: Path) -> Path | None:
    """The one that is activated, unless that was only to run fanfold, or else the project's."""
    own = (folder / name for name in _PROJECT_ENVIRONMENTS)
    project = next((path for path in own if (path / "pyvenv.cfg").is_file()), None)
    if active := os.environ.get("VIRTUAL_ENV"):
        is_ours = Path(active).resolve() == Path(sys.prefix).resolve()
        return project if project and is_ours else Path(active)
    return project if os.environ.get("CONDA_DEFAULT_ENV", "base") == "base" else None


def _interpreter(environment: Path) -> list[Path]:
    """The model may have rewritten the environment, so this must lead to a Python, or nowhere."""
    starts, config = [environment / "bin/python"], environment / "pyvenv.cfg"
    with suppress(OSError):
        if config.is_file() and config.stat().st_size < _LONGEST_CONFIG:
            homes = re.findall(rb"^home *= *(/[^\0\r\n]*)", config.read_bytes(), re.MULTILINE)
            starts += [
                Path(os.fsdecode(os.path.normpath(home.strip())), "python3") for home in homes[:1]
            ]
    return [link for start in starts for link in mounts.links(start) if _is_python(link)]


def _is_python(path: Path) -> bool:
    real = Path(os.path.realpath(path))
    is_named = re.fullmatch(r"(?:python|pypy)[\d.]*t?", real.name) and real.parent.name == "bin"
    return bool(is_named) and os.access(real, os.X_OK) and real.is_file()


def _parts(prefix: Path) -> Iterator[Path]:
    is_shared = prefix in (Path.home(), Path.home() / ".local")
    with suppress(OSError):
        for marker, parts in _INSTALLATIONS.items():
            if any(prefix.glob(marker)) and prefix != Path.home():
                # A shared `bin` also holds the user's own scripts, and whatever is written in them.
                patterns = (part for part in parts.split() if not (is_shared and part == "bin"))
                yield from (part for pattern in patterns for part in prefix.glob(pattern))
                if marker == "shims":
                    for version in prefix.glob("versions/*"):
                        yield from (version / part for part in _PYTHON.split())


def _homes(offline: bool) -> Iterator[tuple[str, Path, str]]:
    """What tools look for under $HOME, which differs inside: its variable, place and parts.

    With the network on, cargo and go must write their downloads, so they start with none.
    """
    home = Path.home()
    data = Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share")
    go = Path((os.environ.get("GOPATH") or str(home / "go")).split(os.pathsep)[0])
    places = [("RUSTUP_HOME", home / ".rustup", "settings.toml toolchains update-hashes")]
    places += [("UV_PYTHON_INSTALL_DIR", data / "uv/python", "*py*/bin *py*/include *py*/lib")]
    if offline:
        places += [("CARGO_HOME", home / ".cargo", "registry git/checkouts")]
        places += [("GOMODCACHE", go / "pkg/mod", "*.* cache/download")]
    for name, usual, parts in places:
        yield name, Path(os.environ.get(name) or usual), parts
