"""From what follows `local:` to a GGUF file. Once a model is cached, nothing is contacted.

Each repository has a folder in the cache. A `.ready` note there names the finished file. It is
written last and under a lock, so a reader sees a whole model or none.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import filelock
import platformdirs

from fanfold.errors import InvalidInput, ModelError
from fanfold.models.base import Progress, Report

if TYPE_CHECKING:
    from fanfold.models.hub import HubFile

DEFAULT_GGUF = "ggml-org/SmolLM3-3B-GGUF"
DEFAULT_SAFETENSORS = "HuggingFaceTB/SmolLM3-3B"

_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:[:/](\w[\w./-]*))?", re.ASCII)
_PREFERRED = ("Q4_K_M", "Q4_0", "Q8_0")
_PART = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_CONVERTED = "converted.gguf"


@dataclass(frozen=True)
class ModelFile:
    path: Path
    repo: str | None = None
    """None for a user's own file."""

    @property
    def converted(self) -> bool:
        return self.repo is not None and self.path.name == _CONVERTED


def find(source: str | None, report: Report) -> ModelFile:
    """The weights for a path, for `REPO[:QUANT or FILE]`, or for None, the default model."""
    try:
        if source is None:
            return _default(report)
        path = Path(source).expanduser()
        if path.is_file():
            return _own_file(path)
        named = _REPOSITORY.fullmatch(source)
        if named is None or named[1].lower().endswith(".gguf"):
            raise InvalidInput(f"{source} is neither a GGUF file nor a repository (OWNER/NAME)")
        return _cached(named[1], named[2]) or _fetch(named[1], named[2], report)
    except OSError as error:
        raise ModelError(f"cannot read or store the model: {error}") from None


def _default(report: Report) -> ModelFile:
    if weights := _cached(DEFAULT_GGUF, None) or _cached(DEFAULT_SAFETENSORS, None):
        return weights
    from fanfold.models.hub import HubRefused

    try:
        return _fetch(DEFAULT_GGUF, None, report)
    except HubRefused:
        report(Progress(f"{DEFAULT_GGUF} is not available, so {DEFAULT_SAFETENSORS} is used"))
        return _fetch(DEFAULT_SAFETENSORS, None, report)


def _own_file(path: Path) -> ModelFile:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InvalidInput(f"{path} is not a GGUF file")
    return ModelFile(path)


def _folder(repo: str) -> Path:
    cache = os.environ.get("FANFOLD_CACHE") or platformdirs.user_cache_dir("fanfold")
    return Path(cache).expanduser().absolute() / "models" / repo.replace("/", "--")


def _note(repo: str, choice: str | None) -> Path:
    return _folder(repo) / f"{(choice or 'default').replace('/', '--')}.ready"


def _cached(repo: str, choice: str | None) -> ModelFile | None:
    note = _note(repo, choice)
    if note.is_file() and (path := note.parent / note.read_text("utf-8")).is_file():
        return ModelFile(path, repo)
    return None


def _fetch(repo: str, choice: str | None, report: Report) -> ModelFile:
    from fanfold.models import hub

    files, folder = hub.list_files(repo), _folder(repo)
    with _locked(folder, report):
        if weights := _cached(repo, choice):
            return weights
        if parts := _choose(repo, files, choice):
            path = hub.fetch(parts, folder, report, title=repo)[0]
        else:
            path = _convert(repo, files, folder, report)
        # A relative name lets the cache be moved or copied.
        name = path.relative_to(folder) if path.is_relative_to(folder) else path
        _note(repo, choice).write_text(str(name), "utf-8")
    return ModelFile(path, repo)


@contextmanager
def _locked(folder: Path, report: Report) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / "lock")
    try:
        held = lock.acquire(blocking=False)
    except filelock.Timeout:
        report(Progress("Waiting for another process that is fetching the same model"))
        held = lock.acquire()
    with held:
        yield


def _choose(repo: str, files: "list[HubFile]", choice: str | None) -> "list[HubFile]":
    """The parts, in order, of the GGUF that was asked for. Empty if the repository has none."""
    models: dict[str, list[HubFile]] = {}
    for file in sorted(files, key=lambda file: file.name):
        if file.name.endswith(".gguf") and "mmproj" not in file.name.lower():
            models.setdefault(_PART.sub("", file.name), []).append(file)
    for wanted in [_PART.sub("", choice)] if choice else _PREFERRED:
        ending = re.compile(rf"(^|[-_./]){re.escape(wanted.removesuffix('.gguf'))}\.gguf$", re.I)
        if matches := [name for name in models if ending.search(name)]:
            return models[min(matches, key=len)]
    if choice is None and len(models) <= 1:
        return next(iter(models.values()), [])
    raise InvalidInput(
        f"{repo} has no GGUF file for {choice or ' or '.join(_PREFERRED)}"
        + (f": choose one with local:{repo}:FILE from {', '.join(models)}" if models else "")
    )


def _convert(repo: str, files: "list[HubFile]", folder: Path, report: Report) -> Path:
    from fanfold.models import convert, hub

    shards = [file for file in files if re.fullmatch(r"model[\w-]*\.safetensors", file.name)]
    notes = [
        file for name in ("config.json", "tokenizer.json") for file in files if file.name == name
    ]
    if not shards or len(notes) < 2:
        raise ModelError(f"{repo} holds neither a GGUF file nor a safetensors model")
    source, partial = folder / "source", folder / f"{_CONVERTED}.partial"
    try:
        paths = hub.fetch(notes, source, report, title=f"the tokenizer of {repo}")
        config, tokenizer = (json.loads(path.read_bytes()) for path in paths)
        convert.check(config, tokenizer)
        convert.convert(
            config,
            tokenizer,
            hub.fetch(shards, source, report, title=repo),
            partial,
            lambda done, total: report(Progress(f"Converting {repo}", done, total)),
        )
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        target = partial.replace(folder / _CONVERTED)
    except (LookupError, TypeError, ValueError) as error:
        raise ModelError(f"cannot convert {repo}: {type(error).__name__}: {error}") from error
    finally:
        partial.unlink(missing_ok=True)
    shutil.rmtree(source, ignore_errors=True)
    return target
