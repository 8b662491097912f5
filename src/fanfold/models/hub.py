"""Files from the Hugging Face hub. A file has its final name only once it is whole and checked.

The hub's own client starts a file afresh after an interruption, and prints as it goes. So only its
settings, token and cache are used, and the requests are made here.
"""

import hashlib
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx2
import huggingface_hub as hf
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from fanfold.errors import ModelError
from fanfold.models.base import Progress, Report

_PAUSES = (0.5, 2.0, 5.0)


class HubRefused(ModelError):
    """The hub answered, but does not have this or will not give it."""


@dataclass(frozen=True)
class HubFile:
    repo: str
    name: str
    size: int
    version: str
    sha256: str | None
    """The hub gives this for large files only."""


def list_files(repo: str) -> list[HubFile]:
    hub, entries = hf.constants.ENDPOINT, []
    url: str | None = f"{hub}/api/models/{repo}/tree/main?recursive=true"
    try:
        while url:
            page = hf.get_session().get(url, headers=build_hf_headers(), timeout=_timeout())
            if page.is_error:
                raise _http_error(repo, page.status_code)
            entries += page.json()
            url = page.links.get("next", {}).get("url")
        return [
            HubFile(
                repo, file["path"], file["size"], file["oid"], (file.get("lfs") or {}).get("oid")
            )
            for file in entries
            if file["type"] == "file"
        ]
    except (httpx2.HTTPError, OSError) as error:
        raise ModelError(f"cannot reach {hub} to download {repo}: {error}") from None
    except (LookupError, TypeError, ValueError):
        raise ModelError(f"{hub} sent something other than the files of {repo}") from None


def fetch(files: Sequence[HubFile], folder: Path, report: Report, *, title: str) -> list[Path]:
    """Return a path for each file, downloading those in neither `folder` nor the hub's cache."""
    paths = {file: _in_hub_cache(file) or folder / Path(file.name).name for file in files}
    missing = [file for file in files if not paths[file].exists()]
    if missing:
        folder.mkdir(parents=True, exist_ok=True)
        total = sum(file.size for file in missing)
        done = sum(_size(_partial(file, folder)) for file in missing)
        if total - done > (free := shutil.disk_usage(folder).free):
            raise ModelError(
                f"{title} needs {_amount(total - done)} but {folder} has {_amount(free)} free: "
                "make room, or set FANFOLD_CACHE to another folder"
            )
        text = f"Downloading {title} ({_amount(total)})"

        def advance(count: int) -> None:
            nonlocal done
            done += count
            report(Progress(text, done, total))

        advance(0)
        for file in missing:
            _download(file, paths[file], advance)
    return list(paths.values())


def _in_hub_cache(file: HubFile) -> Path | None:
    found = hf.try_to_load_from_cache(file.repo, file.name)
    return Path(found) if isinstance(found, str) and _size(Path(found)) == file.size else None


def _download(file: HubFile, target: Path, advance: Callable[[int], None]) -> None:
    partial = _partial(file, target.parent)
    partial.touch()
    pauses = iter(_PAUSES)
    while (start := _size(partial)) < file.size:
        try:
            _resume(file, partial, advance)
            reason = "the transfer ended early"
        except httpx2.HTTPError as error:
            reason = str(error) or type(error).__name__
        if _size(partial) > start:
            pauses = iter(_PAUSES)
        elif (pause := next(pauses, None)) is not None:
            time.sleep(pause)
        else:
            raise ModelError(
                f"the download of {file.name} from {file.repo} stopped ({reason}): "
                "run the command again to resume it"
            )
    if not _intact(file, partial):
        partial.unlink()
        raise ModelError(f"{file.name} from {file.repo} arrived damaged: run the command again")
    partial.replace(target)


def _resume(file: HubFile, partial: Path, advance: Callable[[int], None]) -> None:
    start = _size(partial)
    url = f"{hf.constants.ENDPOINT}/{file.repo}/resolve/main/{quote(file.name)}"
    headers = build_hf_headers() | {"Accept-Encoding": "identity"}
    if start:
        headers["Range"] = f"bytes={start}-"
    with hf.get_session().stream("GET", url, headers=headers, timeout=_timeout()) as response:
        if response.is_client_error and response.status_code != 429:
            raise _http_error(file.repo, response.status_code)
        if response.is_error:
            raise httpx2.HTTPError(f"HTTP {response.status_code}")
        resumed = response.status_code == 206
        if not resumed:
            advance(-start)
        with partial.open("ab" if resumed else "wb") as out:
            for chunk in response.iter_bytes():
                advance(out.write(chunk))


def _intact(file: HubFile, path: Path) -> bool:
    if file.sha256 is None:
        return _size(path) == file.size
    with path.open("rb") as data:
        return hashlib.file_digest(data, "sha256").hexdigest() == file.sha256


def _http_error(repo: str, status: int) -> ModelError:
    if status in (401, 403, 404):
        return HubRefused(
            f"the model hub refused {repo} (HTTP {status}): check the name, and set HF_TOKEN "
            "if it is private or gated"
        )
    return ModelError(f"the model hub failed to serve {repo} (HTTP {status})")


def _timeout() -> httpx2.Timeout:
    return httpx2.Timeout(max(60, hf.constants.HF_HUB_DOWNLOAD_TIMEOUT), connect=10)


def _partial(file: HubFile, folder: Path) -> Path:
    # Named for its version, so that halves of two revisions are never joined.
    return folder / f"{Path(file.name).name}.{file.version[:12]}.partial"


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _amount(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(1, round(size / 1e6))} MB"
