"""What a sandbox can see, as bubblewrap's arguments. Nothing is there unless it is listed here."""

import os
import site
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "nix/store")
# Not all of /etc, which holds passwords and keys that root could read.
_SETTINGS = """
    alternatives ca-certificates crypto-policies fonts group hosts java* ld.so.* localtime maven
    mime.types nsswitch.conf os-release passwd perl pki/ca-trust pki/tls/cert* protocols python3*
    resolv.conf services ssl/cert* ssl/openssl.cnf terminfo
"""
# Not the whole prefix, which may be ~/.local or the working folder itself.
_PYTHON = ("bin", "include", "lib", "lib64", "pyvenv.cfg", "ssl")
_MOST_LINKS = 40


def system() -> list[Path]:
    settings = [path for pattern in _SETTINGS.split() for path in Path("/etc").glob(pattern)]
    return [*(Path("/", name) for name in _SYSTEM), *settings]


def python() -> list[Path]:
    """The running Python and its packages, through every link on the way to it."""
    prefixes = {Path(sys.prefix), Path(sys.base_prefix)}
    programs = links(Path(sys.executable))
    own = [Path(site.getusersitepackages())] if site.ENABLE_USER_SITE else []
    return [*(prefix / part for prefix in prefixes for part in _PYTHON), *own, *programs]


def links(program: Path) -> list[Path]:
    """A program's path, and each that it leads through."""
    found = [program]
    while found[-1].is_symlink() and len(found) < _MOST_LINKS:
        found.append(Path(os.path.normpath(found[-1].parent.resolve() / found[-1].readlink())))
    return found


def arguments(
    folder: Path | None, read_only: Iterable[Path], hidden: Iterable[Path]
) -> Iterator[str]:
    """The deepest mount over a path decides what it is. `folder` and `hidden` hold no links."""
    wanted = [path for path in (*system(), *python(), *read_only) if path.exists()]
    mounts: dict[Path, str] = {folder: "write"} if folder else {}
    mounts |= {path: "hide" for path in hidden if path.exists()}
    for path in sorted(path.resolve() for path in wanted):
        if path not in mounts and _over(path, mounts) != "read":
            mounts[path] = "read"
    for path, kind in sorted(mounts.items()):
        if kind == "hide" and _over(path, mounts) in (None, "hide"):
            del mounts[path]
        elif kind != "write":
            # A mount point cannot be renamed, so nothing can be moved out from under its cover.
            between = [parent for parent in path.parents if _over(parent, mounts) == "write"]
            mounts = dict.fromkeys(between, "write") | mounts

    yield from ("--tmpfs", "/tmp")
    for path, kind in sorted(mounts.items()):
        if kind != "hide":
            yield from ("--bind" if kind == "write" else "--ro-bind", str(path), str(path))
        elif path.is_dir():
            yield from ("--tmpfs", str(path))
        else:
            yield from ("--ro-bind", os.devnull, str(path))
    for path in sorted(set(wanted)):
        if path != path.resolve() and path not in mounts and not _over(path, mounts):
            mounts[path] = "link"
            yield from ("--symlink", str(path.resolve()), str(path))
    yield from ("--proc", "/proc", "--dev", "/dev")
    if Path("/") not in mounts:
        yield from ("--remount-ro", "/")


def _over(path: Path, mounts: dict[Path, str]) -> str | None:
    return next((mounts[parent] for parent in path.parents if parent in mounts), None)
