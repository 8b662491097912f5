"""Files from the Hugging Face hub, fetched by its own client, with our progress and errors."""

import hashlib
import io
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub as hf
from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled
from huggingface_hub.utils.tqdm import tqdm

from fanfold.errors import ModelError
from fanfold.models.base import Progress, Report


class HubRefused(ModelError):
    """The hub answered, but does not have this or will not give it."""


@dataclass(frozen=True)
class HubFile:
    repo: str
    name: str
    size: int
    sha256: str | None
    """The hub gives this for large files only."""


def list_files(repo: str) -> list[HubFile]:
    with _explained(repo):
        return [
            HubFile(repo, entry.path, entry.size, entry.lfs.sha256 if entry.lfs else None)
            for entry in hf.HfApi().list_repo_tree(repo, recursive=True)
            if isinstance(entry, hf.RepoFile)
        ]


def fetch(files: Sequence[HubFile], folder: Path, report: Report, *, title: str) -> list[Path]:
    """Return a path for each file, downloading those in neither `folder` nor the hub's cache.

    The caller holds the folder's lock.
    """
    cached = {file: hf.try_to_load_from_cache(file.repo, file.name) for file in files}
    paths = [Path(path) for path in cached.values() if isinstance(path, str)]
    if [path.stat().st_size for path in paths] == [file.size for file in files]:
        return paths  # Only all together, since the parts of a model must share a folder.
    folder.mkdir(parents=True, exist_ok=True)
    for abandoned in [*folder.rglob("*.incomplete"), *folder.glob("*.partial")]:
        abandoned.unlink()
    if missing := [file for file in files if not _is_intact(file, folder / file.name)]:
        done, total = 0, sum(file.size for file in missing)
        if total > (free := shutil.disk_usage(folder).free):
            raise ModelError(
                f"{title} needs {_amount(total)} but {folder} has {_amount(free)} free: "
                "make room, or set FANFOLD_CACHE to another folder"
            )

        def advance(count: int) -> None:
            report(Progress(f"Downloading {title} ({_amount(total)})", done + count, total))

        for file in missing:
            _download(file, folder, advance)
            done += file.size
        advance(0)
    return [folder / file.name for file in files]


def _download(file: HubFile, folder: Path, advance: Callable[[int], None]) -> None:
    class Bar(tqdm):
        """A download may open several bars. The one that is furthest on is reported."""

        furthest = 0

        def __init__(self, **options: Any) -> None:
            options |= {"disable": False, "file": io.StringIO()}  # It counts, and shows nothing.
            super().__init__(**options)  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            Bar.furthest = min(file.size, max(Bar.furthest, int(self.n)))
            advance(Bar.furthest)

    advance(0)
    (folder / file.name).unlink(missing_ok=True)
    with _explained(file.repo):
        path = Path(hf.hf_hub_download(file.repo, file.name, local_dir=folder, tqdm_class=Bar))
    if not _is_intact(file, path):
        path.unlink()
        raise ModelError(f"{file.name} from {file.repo} arrived damaged: run the command again")


def _is_intact(file: HubFile, path: Path) -> bool:
    """The hub's client checks only a download's size."""
    if not path.is_file() or path.stat().st_size != file.size:
        return False
    with path.open("rb") as data:
        return file.sha256 in (None, hashlib.file_digest(data, "sha256").hexdigest())


@contextmanager
def _explained(repo: str) -> Iterator[None]:
    hub = constants.ENDPOINT
    try:
        yield
    except (httpx2.HTTPError, LocalEntryNotFoundError, OfflineModeIsEnabled) as error:
        cause = error.__cause__ if isinstance(error, LocalEntryNotFoundError) else None
        if not isinstance(cause := cause or error, HfHubHTTPError):
            advice = "Try again when online, or name a model on your own server with --model"
            said = f"cannot reach {hub} to download {repo}: {str(cause).rstrip('.')}. {advice}"
            raise ModelError(said) from None
        if (status := cause.response.status_code) in (401, 403, 404):
            raise HubRefused(
                f"the model hub refused {repo} (HTTP {status}): check the name, and set HF_TOKEN "
                "if it is private or gated"
            ) from None
        raise ModelError(f"the model hub failed to serve {repo} (HTTP {status})") from None
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"cannot download {repo} from {hub}: {error}") from None


def _amount(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{max(1, round(size / 1e6))} MB"
