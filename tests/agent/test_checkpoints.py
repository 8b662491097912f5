import os
import random
import shutil
import subprocess
from contextlib import closing

import pytest

from fanfold.agent import checkpoints, copies
from fanfold.agent.checkpoints import Checkpoints, Point


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def file(tmp_path):
    return copies.folder_for(str(tmp_path / "log.db")) / "agent.db"


@pytest.fixture
def history(file, work):
    with closing(Checkpoints(file, work)) as history:
        yield history


def picture(folder):
    def one(path):
        content = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        return path.lstat().st_mode, content

    return {path: one(path) for path in folder.rglob("*")}


def meddle(work, dice):
    names = ["a", "b", "名 \n", os.fsdecode(b"\xff")]
    path = work
    while path.is_dir() and not path.is_symlink() and (path == work or dice.random() < 0.7):
        path /= dice.choice(names)
    if path.is_file() and not path.is_symlink() and dice.random() < 0.6:
        path.write_bytes(path.read_bytes()[: dice.choice([0, 999])] + dice.randbytes(4))
        path.chmod(dice.choice([0o644, 0o755]))
        return
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
    dice.choice(
        [path.mkdir, path.mkdir, path.touch, path.touch, lambda: path.symlink_to("../../out"), int]
    )()


def test_any_step_can_be_returned_to_in_any_order(history, work, tmp_path):
    (tmp_path / "out").mkdir()
    dice, pictures = random.Random(1), []
    for step in range(60):
        for _ in range(dice.randrange(4)):
            meddle(work, dice)
        history.record(step)
        pictures.append(picture(work))
    for step in dice.sample(range(60), 40):
        assert history.undo(Point(step), 59).left == {}
        assert picture(work) == pictures[step]
    assert picture(tmp_path / "out") == {}


def test_an_undo_keeps_the_users_own_edits_and_can_be_taken_back(history, work, file):
    history.record(0)
    (work / "notes").write_text("by the agent")
    history.record(1)
    assert history.record(2) == []
    (work / "notes").write_text("by the user")
    with closing(Checkpoints(file, work)) as later:
        undone = later.undo(Point(0), 2)
        assert not (work / "notes").exists()
        later.undo(undone.before, 2)
        listed = [(str(checkpoint.point), checkpoint.note) for checkpoint in later.history()]
    assert (work / "notes").read_text() == "by the user"
    assert listed[1:] == [
        ("1", ""),
        ("2.1", "changed between steps"),
        ("2.2", "undone to step 0"),
        ("2.3", "undone to step 2.1"),
    ]


def test_git_and_hidden_files_are_left_alone(file, work):
    subprocess.run("git init -q; echo '*' > .gitignore; git init -q inner", shell=True, cwd=work)
    (work / "inner/code").write_text("one")
    before = picture(work / ".git")
    with closing(Checkpoints(file, work, [work / "log.db"])) as history:
        history.record(0)
        for name in ("inner/code", "log.db"):
            (work / name).write_text("two")
        assert [str(change.path) for change in history.record(1)] == ["inner/code"]
        history.undo(Point(0), 1)
    assert [(work / name).read_text() for name in ("inner/code", "log.db")] == ["one", "two"]
    assert picture(work / ".git") == before


def test_what_has_no_copy_is_never_overwritten(history, work, monkeypatch):
    monkeypatch.setattr(checkpoints, "LARGEST_FILE", 10)
    (work / "cache").mkdir()
    before = {"grew": "small", "shrank": "large at first", "cache/file": "old", "plain": "old"}
    after = {"grew": "large later on", "shrank": "small", "cache/file": "new", "plain": "new"}
    for step, files in enumerate([before, after | {"cache/CACHEDIR.TAG": ""}]):
        for name, text in files.items():
            (work / name).write_text(text)
        history.record(step)
    assert set(map(str, history.undo(Point(0), 1).left)) == {"grew", "shrank", "cache/file"}
    assert {name: (work / name).read_text() for name in after} == after | {"plain": "old"}


def test_a_growing_file_is_kept_once(file, work):
    with closing(Checkpoints(file, work)) as history, (work / "log").open("ab", 0) as log:
        for step in range(100):
            log.write(b"%09d\n" % step * 1000)
            history.record(step)
        history.undo(Point(50), 99)
    assert (work / "log").stat().st_size == 510_000
    assert file.stat().st_size < 1_300_000
    assert file.stat().st_mode & 0o077 == 0


def test_a_purge_removes_copies_and_never_writes_a_mask(history, work, file, tmp_path):
    for step, text in enumerate(["key=sk-ab", "key=sk-abcdef", "key=sk-abcdef\nmore", "gone"]):
        (work / "settings").write_text(text)
        (work / "other").write_text(f"{step} sk-abcdef" * (step == 1) * 999)
        history.record(step)
    assert copies.purge(str(tmp_path / "log.db"), "sk-abcdef") == 3
    assert not any(b"cdef" in path.read_bytes() for path in file.parent.iterdir())
    assert "purged" in "".join(history.undo(Point(2), 3).left.values())
    assert (work / "settings").read_text() == "gone"


def test_a_file_that_is_hidden_later_is_neither_shown_nor_in_the_way(history, file, work):
    history.record(0)
    (work / ".env").write_text("KEY=1")
    (work / "a").write_text("a")
    history.record(1)
    with closing(Checkpoints(file, work, hidden=[work / ".env"])) as later:
        assert later.record(2) == []
        assert [change.path.name for change in later.net(Point(0))] == ["a"]
        assert later.undo(Point(0), 2).left == {}
    assert [path.name for path in work.iterdir()] == [".env"]
