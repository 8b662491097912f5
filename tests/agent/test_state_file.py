"""STATE.txt and the state are one, whoever writes it and whenever the agent is killed."""

import subprocess

import pytest

from support.agents import bash, call, finish, noise


def states(bench):
    """What each request ended with."""
    last = (request.messages[-1]["content"] for request in bench.model.requests)
    return [text.partition("<ff:state>\n")[2].removesuffix("\n</ff:state>") for text in last]


@pytest.mark.parametrize("layout", ["steady", "fill"])
def test_what_the_model_writes_there_ends_every_later_prompt(new_bench, layout):
    bench = new_bench(layout=layout)
    first = call("write", path="STATE.txt", content="tabs: tried\n")
    bench.run([first, *noise(8), bash("echo 'strict: kept' >> STATE.txt"), finish()])
    assert states(bench) == ["", *["tabs: tried"] * 9, "tabs: tried\nstrict: kept"]
    assert bench.chat.status().folds


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("seq 100000 > STATE.txt", "make it shorter"),
        (r"printf 'a\377\000' > STATE.txt", "not UTF-8"),
        ("""echo '{"a": 1,' > STATE.txt""", "not valid"),
        ("rm STATE.txt", ""),
    ],
)
def test_a_bad_revision_is_explained_and_the_file_is_put_back(bench, command, reason):
    bench.run([bash("echo good > STATE.txt"), bash(command), finish()])
    assert states(bench) == ["", "good", "good"]
    assert reason in bench.prompts()[-1]
    assert (bench.folder / "STATE.txt").read_text() == "good\n"


@pytest.mark.parametrize("repository", ["", ".", ".."])
def test_git_does_not_pick_it_up(bench, repository):
    if repository:
        subprocess.run(["git", "init", "-q", repository], cwd=bench.folder, check=True)
    add = f"{'' if repository else 'git init -q;'} touch code STATE.txt; git add -A .; git ls-files"
    bench.run([bash(add)], steps=1)
    assert bench.results() == ["code\n"]


def test_a_file_that_was_there_first_is_never_destroyed(bench):
    (bench.folder / "STATE.txt").write_text(theirs := "a long report\n" * 5000)
    bench.run([*noise(2), finish()])
    assert (bench.folder / "STATE.txt").read_text() == theirs
    assert len(bench.news("notice")) == 1


def test_a_link_out_of_the_folder_is_neither_read_nor_written(bench, tmp_path):
    (tmp_path / "private").write_text("hunter2")
    bench.run([bash("echo good > STATE.txt"), bash("ln -sf ../private STATE.txt"), finish()])
    assert states(bench)[-1] == "good"
    assert "outside the working folder" in bench.prompts()[-1]
    assert (tmp_path / "private").read_text() == "hunter2"


def test_between_runs_an_edit_is_taken_in_and_a_stale_file_is_not(bench):
    bench.run([bash("echo one > STATE.txt")], steps=1)
    bench.chat.set_state("two")
    bench.run(noise(1), steps=1)
    assert (states(bench), (bench.folder / "STATE.txt").read_text()) == (["two"], "two\n")
    (bench.folder / "STATE.txt").write_text("one\n")
    bench.run(noise(1), steps=1)
    assert states(bench) == ["one"]
