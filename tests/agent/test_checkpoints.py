import json
import os
import random
import shutil
import subprocess
from contextlib import closing
from urllib.parse import quote

import pytest

import fanfold
from fanfold.sandbox import checkpoints
from fanfold.sandbox.checkpoints import Checkpoints, Point
from fanfold.store import checkpoint_files


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def file(tmp_path):
    return checkpoint_files.folder_for(str(tmp_path / "log.db")) / "agent.db"


@pytest.fixture
def history(file, work):
    with closing(Checkpoints(file, work)) as history:
        yield history


def purged(folder, secret):
    with fanfold.open(folder / "log.db") as store:
        return store.purge(secret).rows.get("checkpoints")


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


def test_ignored_files_are_covered_and_hidden_ones_left_alone(file, work):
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
    before = {"grew": "small", "shrank": "large at first", "plain": "old"}
    after = {"grew": "large later on", "shrank": "small", "plain": "new"}
    for step, files in enumerate([before, after]):
        for name, text in files.items():
            (work / name).write_text(text)
        history.record(step)
    assert set(map(str, history.undo(Point(0), 1).left)) == {"grew", "shrank"}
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
    assert purged(tmp_path, "sk-abcdef") == 3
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


def git(work, commands):
    commands = commands.replace("commit", "-c user.name=a -c user.email=a@example.org commit -q")
    return subprocess.check_output(commands, shell=True, cwd=work, text=True).strip()


@pytest.mark.parametrize(
    "ruin",
    [
        "rm -rf .git",
        "rm -rf .git/objects/* .git/refs/heads/*",
        "git commit --amend -m other; git reflog expire --expire=now --all; git gc -q --prune=now",
        "for f in .git/objects/*/*; do chmod u+w $f; echo > $f; done",
    ],
)
@pytest.mark.parametrize("place", [".", "vendor/lib"])
def test_commits_can_be_had_back(history, work, ruin, place, monkeypatch):
    monkeypatch.setattr(checkpoints, "LARGEST_FILE", 10)
    (repository := work / place).mkdir(parents=True, exist_ok=True)
    git(repository, "git init -q; echo a > a; git add a; git commit -m first")
    history.record(0)
    git(repository, ruin)
    history.record(1)
    assert history.undo(Point(0), 1).left == {}
    assert git(repository, "git fsck --no-dangling 2>&1; git log --format=%s") == "first"


def test_an_undo_keeps_later_commits_within_reach(history, work):
    git(work, "git init -q; git commit --allow-empty -m first")
    history.record(0)
    later = git(work, "git commit --allow-empty -m later; git rev-parse HEAD")
    assert [str(change.path) for change in checkpoints.outline(history.record(1))] == [".git"]
    history.undo(Point(0), 1)
    assert git(work, f"git log --format=%s; git log -1 --format=%s {later}") == "first\nlater"


def test_checkpoints_of_format_1_open_and_gain_the_repository(history, work, file):
    (work / "a").write_text("old")
    history.record(0)
    with closing(checkpoint_files.connect(file)) as database:
        database.execute("PRAGMA user_version = 0")
    git(work, "git init -q; echo new > a; git commit --allow-empty -m first")
    with closing(Checkpoints(file, work)) as later:
        assert later.undo(Point(0), 0).left == {}
    assert git(work, "cat a; git log --format=%s") == "oldfirst"


def test_dependencies_that_were_there_are_covered_and_caches_are_named(history, work):
    for name in ("node_modules/x.js", "env/pyvenv.cfg", "target/CACHEDIR.TAG", "src/main.c"):
        (work / name).parent.mkdir()
        (work / name).write_text("Signature: 8a477f597d28d172789f06886806bc55")
    history.record(0)
    assert list(map(str, history.caches())) == ["target"]
    git(
        work,
        "cp target/CACHEDIR.TAG src; rm -r node_modules env src/main.c; mkdir src/node_modules",
    )
    history.record(1)
    history.undo(Point(0), 1)
    assert git(work, "ls node_modules/* env/* src/*.c").split() == [
        "env/pyvenv.cfg",
        "node_modules/x.js",
        "src/main.c",
    ]


def test_a_large_file_is_copied_in_pieces(history, work, monkeypatch):
    monkeypatch.setattr(checkpoint_files, "_PIECE", 16)
    for step, size in enumerate([40, 48, 0, 16]):
        (work / "a").write_bytes(bytes(range(size)))
        history.record(step)
    for step, size in enumerate([40, 48, 0, 16]):
        history.undo(Point(step), 3)
        assert (work / "a").read_bytes() == bytes(range(size))


KEY = "-----BEGIN KEY-----\np@ss/wörd+7Qz\n-----END KEY-----"


@pytest.mark.parametrize(
    "spelled",
    [
        KEY.replace("\n", "\r\n").encode(),
        json.dumps({"key": KEY}).encode(),
        quote(KEY, safe="").encode(),
        KEY.encode("utf-16"),
        KEY.encode("utf-16-be"),
        KEY.encode("cp1252"),
    ],
)
def test_a_purge_finds_every_spelling_in_checkpoints(history, work, file, tmp_path, spelled):
    (work / "key").write_bytes(spelled)
    (work / "other").write_text("-----BEGIN KEY-----")
    history.record(0)
    assert purged(tmp_path, KEY) == 1
    assert not any(spelled[-30:] in path.read_bytes() for path in file.parent.iterdir())
    assert list(map(str, history.uncopied())) == ["key"]
