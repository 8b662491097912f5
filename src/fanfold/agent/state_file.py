"""STATE.txt: the state as a file. The store holds the truth, and an edit is a proposed revision.

The log notes which text the file last held. So after a kill, a file that is merely behind is
rewritten, and one that was edited is taken in.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from fanfold.agent import journal, record
from fanfold.agent.driver import Driver
from fanfold.agent.tools.files import Seen
from fanfold.conversation import Edit, batches
from fanfold.errors import InvalidInput, Refused
from fanfold.sandbox import Folder
from fanfold.store import events
from fanfold.text.encoding import decode
from fanfold.text.markup import unescape
from fanfold.window import Window, state

NAME = "STATE.txt"
INSTRUCTION = f"In long work, keep short notes in {NAME}: it is shown to you at every step."

_LONGEST_EDIT = 1 << 20


class StateFile:
    def __init__(self, driver: Driver, folder: Folder, seen: Seen) -> None:
        self._driver, self._folder, self._seen = driver, folder, seen
        self._trouble = ""

    def sync(self, step: int = 0) -> None:
        try:
            self._sync()
            self._trouble = ""
        except (InvalidInput, OSError) as error:
            trouble = f"{NAME} cannot be used: {getattr(error, 'strerror', error)}"
            if trouble != self._trouble:
                self._trouble = trouble
                self._driver.commit("state", lambda edit: self._tell(edit, trouble))

    def _sync(self) -> None:
        driver = self._driver
        with driver.chat.log() as log:
            wanted, noted = _as_file(driver.chat.window(log)), journal.state_file_digest(log)
        found = self._read(most=len(wanted or b"") + _LONGEST_EDIT)
        if found is not None and found != wanted and _hash(found) != noted:
            wanted = driver.commit("state", lambda edit: self._take(edit, found))
            noted = _hash(found)
        if wanted is None:  # A file that was refused has no better text to give way to.
            return
        if found is None or found.strip() != wanted.strip():
            self._seen.before_change()  # It may hold a person's edit that was refused.
            with self._folder.replacing(self._folder.find(NAME, to_write=True)) as file:
                file.write(wanted)
        else:
            wanted = found
        self._seen.note(Path(NAME), wanted)  # It is in every prompt.
        if noted != (number := _hash(wanted)):
            driver.commit("state", lambda edit: journal.note_state_file(edit.commit, number))

    def _read(self, most: int) -> bytes | None:
        with suppress(FileNotFoundError), self._folder.reading(self._folder.find(NAME)) as file:
            return file.read(most)
        return None

    def _take(self, edit: Edit, written: bytes) -> bytes | None:
        """Log an edit of the file, or why it is refused. Gives what the file should now hold."""
        try:
            if batches.on_show(edit.window):
                raise InvalidInput("while a batch is shown, give the new state to next_batch")
            if (old := state.current(edit.window)) and not isinstance(old.value, str):
                raise InvalidInput("a script keeps this state. Correct the script instead")
            state.save(edit.window, unescape(decode(written, NAME, option=False)))
        except (InvalidInput, Refused) as refusal:
            self._tell(edit, f"The change to {NAME} was refused: {refusal}.")
        journal.note_state_file(edit.commit, _hash(written))
        return _as_file(edit.window)

    @staticmethod
    def _tell(edit: Edit, text: str) -> None:
        record.remark(edit, text)
        events.add(edit.commit, "notice", text)


def keep_out_of_git(root: Path) -> None:
    """List the file in the repository's local excludes, which git neither commits nor shares."""
    # Not from PATH, which may lead into the folder, where the model writes.
    if not (git := shutil.which("git", path=f"{os.defpath}:/usr/local/bin")):
        return
    with suppress(OSError, InvalidInput, subprocess.SubprocessError):
        ask = [git, "rev-parse", "--git-common-dir", "--show-prefix"]
        told = subprocess.run(ask, cwd=root, capture_output=True, check=True, timeout=10).stdout
        common, prefix = told.split(b"\n")[:2]
        line = b"/" + re.sub(rb"[\[\]*?\\]", rb"\\\g<0>", prefix) + NAME.encode()
        repository, excludes, old = Folder(root / os.fsdecode(common)), Path("info/exclude"), b""
        with suppress(FileNotFoundError), repository.reading(excludes) as file:
            old = file.read()
        if line not in old.splitlines():
            with repository.replacing(excludes) as file:
                file.write(b"\n".join([*old.splitlines(), line, b""]))


def _as_file(window: Window) -> bytes | None:
    if (found := state.current(window)) is None:
        return None
    value = found.value
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=1)
    return f"{text}\n".encode(errors="backslashreplace")


def _hash(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:7])
