import json
import os
import tracemalloc
from contextlib import ExitStack

import pytest

from fanfold.agent.tools.files import Files
from fanfold.agent.tools.shell import KEPT_BYTES, MOST_JOBS, Shell
from fanfold.sandbox.confinement import Sandbox, store_files
from fanfold.text import excerpts, markup


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def make(work):
    def build(confine=True, **given):
        hidden = store_files(str(work / "log.db"))
        sandbox = stack.enter_context(Sandbox(work, hidden=hidden, confine=confine))
        shell = Shell(sandbox, **given)
        stack.callback(shell.close)
        tools = {tool.name: tool for tool in (*shell.tools(), *Files(sandbox, 100).tools())}
        return lambda name, **arguments: tools[name].call(arguments)

    with ExitStack() as stack:
        yield build


@pytest.fixture
def call(make):
    return make()


def test_the_schemas_are_short(work):
    sandbox = Sandbox(work)
    schemas = [tool.schema for tool in (*Shell(sandbox).tools(), *Files(sandbox).tools())]
    assert [schema["function"]["name"] for schema in schemas] == [
        *("bash", "wait", "read", "write", "edit")
    ]
    assert len(json.dumps(schemas)) < 1400


def test_sloppy_arguments_are_understood_and_wrong_ones_explained(call):
    assert call("bash", command="echo hi", background="False").text == "hi\n"
    assert call("bash", command="echo hi", background=None).text == "hi\n"
    assert "bash needs `command`, of type string" in call("bash", command=1).text
    unknown = call("bash", command="touch ran", cwd="sub")
    assert unknown.failed and "no argument `cwd`. Its arguments are: command" in unknown.text
    assert "path, offset, limit" in call("read", path=".", start_line=3).text
    assert call("read", path=".").text == "[the folder is empty]"
    for command in ("", "echo \0", "echo \ud800", "echo " + "x" * 3_000_000):
        assert call("bash", command=command).failed
    assert call("bash", command="echo fine").text == "fine\n"


@pytest.mark.parametrize(
    ("command", "text", "failed"),
    [
        ("echo out; echo err >&2; exit 3", "out\nerr\n[exit status 3]", True),
        ("cat", "[exit status 0]", False),
        ("kill -9 $$", "[killed by signal 9]", True),
        ("yes | head -1", "y\n", False),
        (r"printf 'a\0b\xff \xf0\x9f'", r"a\x00b\xff \xf0\x9f", False),
        (
            "head -c 9999 /dev/zero",
            f"[9999 bytes of binary output, starting 00{' 00' * 63}]",
            False,
        ),
    ],
)
def test_how_commands_end(call, command, text, failed):
    result = call("bash", command=command)
    assert (result.text, result.failed) == (text, failed)


@pytest.mark.parametrize("confine", [True, False])
def test_an_interruption_kills_all_that_a_command_started(make, work, confine):
    call = make(confine, interrupted=(work / "started").exists)
    command = "echo so far; timeout 60 flock held -c 'touch started; sleep 60'"
    assert (
        call("bash", command=command).text
        == "so far\n[killed: the agent was stopped, or its time was up]"
    )
    (work / "started").unlink()
    assert not call("bash", command="flock -w 20 held true").failed


def test_a_command_that_overruns_is_killed(make):
    result = make(time_limit=0.1)("bash", command="sleep 60")
    assert result.failed
    assert "timed out after 0.1 s" in result.text


def test_long_output_keeps_its_ends_in_bounded_memory(call):
    tracemalloc.start()
    text = call("bash", command="echo first; yes | head -c 60000000; echo last").text
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert text.startswith("first\n")
    assert text.endswith("last\n")
    assert f"-{60_000_011 - KEPT_BYTES // 2} were not kept" in text
    assert peak < 6 * KEPT_BYTES


@pytest.mark.parametrize("ending", ["", "&"])
def test_waiting_on_a_job_is_told_from_repetition(make, work, ending):
    impatient = [True]
    call = make(wanted=lambda: impatient[0])
    build = f"(until [ -e go ]; do sleep 0.02; done; echo built) {ending}"
    assert "job 1" in call("bash", command=build, background=not ending).text
    assert call("wait", job="1").waiting
    assert not call("bash", command="ls").waiting
    (work / "go").touch()
    impatient[0] = False
    ended = call("wait", job=1)
    assert (ended.text, ended.waiting) == ("built\n[job 1 ended] [exit status 0]", False)
    assert "there is no job 1" in call("wait", job=1).text


def test_jobs_can_be_killed_and_are_limited_in_number(call):
    for _ in range(MOST_JOBS):
        assert not call("bash", command="sleep 60", background=True).failed
    assert "too many jobs" in call("bash", command="sleep 60", background=True).text
    assert call("wait", job=2, kill=True).text == "[job 2 killed]"
    assert not call("bash", command="sleep 60", background=True).failed


def test_without_a_sandbox_each_command_needs_approval(make, work):
    asked = []
    call = make(False, approve=lambda command: asked.append(command) or "yes" in command)
    assert "not approved" in call("bash", command="touch no").text
    call("bash", command="touch yes")
    assert (asked, os.listdir(work)) == (["touch no", "touch yes"], ["yes"])  # noqa: PTH208


def test_line_ranges_are_exact_and_say_where_they_are(call):
    lines = [f"line {number:03}" for number in range(1, 31)]
    call("write", path="deep/file", content="\n".join(lines))
    pages = [call("read", path="deep/file", offset=at).text.splitlines() for at in (1, 12, 23)]
    assert [line for page in pages for line in page[:-1]] == lines
    assert pages[1][-1] == "<ff:note>lines 12-22 of 30; read offset 23 for more</ff:note>"
    two = call("read", path="deep/file", offset="29", limit=5).text
    assert two == "line 029\nline 030\n<ff:note>lines 29-30 of 30</ff:note>"
    assert call("read", path="deep/file", limit=1).text.startswith("line 001\n<ff:note>lines 1-1 ")
    assert "has 30" in call("read", path="deep/file", offset=31).text
    assert call("read", path="deep/file", offset=-1).failed
    call("write", path="deep/file", content="x" * 500)
    assert "only the first 100 of its 500 characters" in call("read", path="deep/file").text
    assert call("read", path=".").text == "deep/"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc\xff", b"a\nB\nC\xff"),
        (b"\xef\xbb\xbfa\r\nb\r\nc\r\n", b"\xef\xbb\xbfa\r\nB\r\nC\r\n"),
        *(
            ("\ufeffa\nb\nc".encode(codec), "\ufeffa\nB\nC".encode(codec))
            for codec in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
        ),
    ],
)
def test_an_edit_keeps_the_encoding_the_line_ends_and_the_mode(call, work, before, after):
    (work / "file").write_bytes(before)
    (work / "file").chmod(0o750)
    assert call("edit", path="file", old="b\nc", new="B\nC").text == "Edited file at line 2."
    assert (work / "file").read_bytes() == after
    assert (work / "file").stat().st_mode & 0o777 == 0o750


def test_a_bad_edit_says_why_and_changes_nothing(call, work):
    (work / "file").write_text(text := "x = 1\nx = 1\n    total = 0\n")
    for old, new, why in [
        ("x = 1", "y", "more than once"),
        ("total=0", "y", "at line 3, is:\n    total = 0"),
        ("", "y", "is empty"),
        ("total", "total", "are the same"),
        ("total", "\ud800", "half of a character"),
    ]:
        assert why in call("edit", path="file", old=old, new=new).text
    assert [path.read_text() for path in work.iterdir()] == [text]


def test_a_failed_edit_shows_the_block_that_is_most_like_it(call, work):
    blocks = [f"def f{n}(x):\n    try:\n        return x * {n}\n" for n in range(3000)]
    (work / "file").write_text("".join(blocks))
    told = call("edit", path="file", old="  try:\n    return x*2718", new="y").text
    assert told.endswith("at lines 8156-8157, is:\n    try:\n        return x * 2718")
    assert "Nothing there is like it" in call("edit", path="file", old="import os", new="y").text


def test_bytes_that_are_not_text_are_named_and_never_overwritten_by_their_stand_in(call, work):
    (work / "file").write_bytes(b"tea\ncaf\xe9\n")
    shown, _, note = call("read", path="file").text.rpartition("\n")
    assert shown == "tea\ncaf\ufffd" and "line 2 is not UTF-8" in note
    assert "Use edit" in call("write", path="file", content=shown).text
    assert (work / "file").read_bytes() == b"tea\ncaf\xe9\n"


def test_file_tools_stay_in_the_folder_and_off_the_store(call, work, tmp_path):
    for secret in (tmp_path / "secret", work / "log.db", work / "log.db-wal"):
        secret.write_text("hush")
    for link, target in {"out": "../secret", "up": "..", "db": "log.db", "new": "../new"}.items():
        (work / link).symlink_to(target)
    (work / "hard").hardlink_to(work / "log.db")
    names = ["../secret", str(tmp_path / "secret"), "out", "up/secret", "up/made/a", "new", "~/a"]
    for path in [*names, "log.db", "./log.db-wal", "log.db-journal", "db", "hard", "a\0b"]:
        assert call("read", path=path).failed
        assert call("write", path=path, content="x").failed
        assert call("edit", path=path, old="hush", new="x").failed
    assert (tmp_path / "secret").read_text() == (work / "log.db").read_text() == "hush"
    assert {path.name for path in tmp_path.iterdir()} == {"secret", "work"}


def test_a_made_up_path_is_answered_with_the_real_one(call):
    call("write", path="src/lib.py", content="x")
    for path in ("/path/to/src/lib.py", "project/src/lib.py"):
        assert call("read", path=path).text.endswith('Did you mean "src/lib.py"?')
    assert "relative to the folder" in call("write", path="/path/to/new.py", content="x").text


def test_links_within_the_folder_work_and_odd_files_are_named(call, work):
    (work / "link").symlink_to("real")
    call("write", path=str(work / "link"), content="through")
    assert (work / "real").read_text() == call("read", path="link").text == "through"
    os.mkfifo(work / "pipe")
    (work / "image").write_bytes(b"\x89PNG\0\0")
    (work / "loop").symlink_to("loop")
    for path, why in {"pipe": "regular", "image": "not UTF-8", "gone": "No such"}.items():
        assert why in call("read", path=path).text
    for path in ("pipe", ".", "loop", "real/under"):
        assert call("write", path=path, content="x").failed


def test_a_write_that_copies_a_marker_is_refused(call, work):
    (work / "file").write_text(whole := "".join(f"line {number}\n" for number in range(99)))
    shortened = excerpts.excerpt(whole, 60, 7, tool=None)
    page = markup.escape(call("read", path="file").text)
    for copied in (shortened, page):
        assert "is a marker" in call("write", path="file", content=copied).text
        assert "is a marker" in call("edit", path="file", old="line 50", new=copied).text
        assert "is a marker" in call("bash", command=f"cat > file <<END\n{copied}\nEND").text
    assert (work / "file").read_text() == whole


def test_a_mask_from_a_purge_never_overwrites_the_real_value(call, work):
    (work / "file").write_text("key = real-and-secret")
    masked = "key = [removed......]"
    assert "was purged" in call("write", path="file", content=masked).text
    assert "was purged" in call("bash", command=f"cat > file <<END\n{masked}\nEND").text
    assert (work / "file").read_text() == "key = real-and-secret"


def test_text_that_was_made_harmless_for_the_prompt_is_written_as_it_was(call, work):
    (work / "file").write_text("<s>old</s> <ff:note>")
    old, new = (markup.escape(f"<s>{word}</s> <ff:note>") for word in ("old", "new"))
    assert not call("edit", path="file", old=old, new=new).failed
    assert (work / "file").read_text() == "<s>new</s> <ff:note>"
