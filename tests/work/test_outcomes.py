"""An outcome is unknown until there is evidence, and the record says no more than that."""

import json

import pytest

from fanfold import Message
from fanfold.memory.work import Call, Step
from support.work import FAILED, NEW, OLD, PATCH, SOURCE

EDIT = {"path": "cart.py", "old": OLD, "new": NEW}


def ending(tool, output, **arguments):
    return Step(Call(1, "c", tool, json.dumps(arguments)), Message("tool", output, id=2)).ending


def codex(state, output=""):
    return f"Chunk ID: a1\nWall time: 10.0 seconds\nProcess {state}\nOutput:\n{output}"


@pytest.mark.parametrize(
    ("command", "output", "outcome", "told"),
    [
        ("pytest", FAILED, "failed", "FAILED tests/test_cart.py::test_total - assert 12 == 15"),
        ("./a", "  File x\nKeyError: 'id'\n[Command finished with exit code 1]", "failed", "'id'"),
        ("tsc", "a.ts(3,1): error TS2304: Cannot find name 'x'.", "failed", "error TS2304"),
        ("go test", "--- FAIL: TestSum (0.00s)\nFAIL\nexit status 1", "failed", "FAIL: TestSum"),
        ("pytest", "ERROR logged on purpose\n=== 12 passed in 1s ===", "succeeded", "12 passed"),
        ("cargo test", "test result: ok. 3 passed; 0 failed", "succeeded", "3 passed"),
        ("bun test", " 25 pass\n 0 fail\nRan 25 tests", "succeeded", "25 pass"),
        ("bun test", "Task 2 failed: x\n 25 pass\n 0 fail", "succeeded", "25 pass"),
        ("pytest", "Attempt 1 passed", "unknown", "Attempt"),
        ("vitest", " Tests  2 failed | 5 passed (7)", "failed", "2 failed"),
        ("pytest | tail -1", codex("exited with code 0", "1 failed in 1s"), "failed", "1 failed"),
        ("make | head -1", codex("exited with code 0", "cc a.c"), "unknown", "cc a.c"),
        ("make; echo done", codex("exited with code 0", "done"), "unknown", "done"),
        ("pytest", codex("running with session ID 7", "3 passed"), "unknown", "3 passed"),
        ("./deploy", "Deploying", "unknown", "Deploying"),
        ("./log", codex("exited with code 0", "[exit status 3]"), "succeeded", "status 3"),
        (
            "npm install",
            "Command: npm install\nDirectory: (root)\nOutput: added 3\nError: (none)\nExit Code: 0",
            "succeeded",
            "added 3",
        ),
        ("./a", '{"output": "boom", "exit_code": 2, "error": null}', "failed", "boom"),
        ("./a", "fine\n<shellId: 2 completed with exit code 0>", "succeeded", "fine"),
    ],
)
def test_how_a_command_ended_and_the_line_that_tells(command, output, outcome, told):
    found = ending("bash", output, command=command)
    assert found.outcome == outcome and told in found.lines[0]


@pytest.mark.parametrize(
    ("tool", "arguments", "output"),
    [
        ("exec_command", {"cmd": f"apply_patch <<'E'\n{PATCH}\nE"}, "approval request failed"),
        ("apply_patch", {"input": PATCH}, "patch rejected: writing is blocked"),
        ("edit", EDIT, "No match found: old_str not found in cart.py; no changes made"),
        ("edit", EDIT, "Found multiple matches for oldString. Give more context."),
        ("edit", EDIT, "[Operation Cancelled] Reason: the user said no"),
        ("edit", EDIT, "old_string not found in file."),
        ("edit", EDIT, '{"status": "denied", "message": "Not allowed."}'),
        ("edit", EDIT, '{"success": false, "error": "No match."}'),
        ("bash", {"command": "rm cart.py"}, "The user doesn't want to proceed with this tool use."),
    ],
)
def test_a_refused_change_is_not_shown_as_made(work, tool, arguments, output):
    work.step("read", SOURCE, path="cart.py")
    work.step(tool, output, **arguments)
    text = work.fold(2)
    assert SOURCE in text and "Files that a call failed to change:\ncart.py" in text
    assert "Files changed" not in text and "Files removed" not in text


def test_the_error_flag_outranks_any_words(work):
    work.step("read", SOURCE, path="cart.py")
    work.step("edit", "Updated, in a manner of speaking.", is_error=True, **EDIT)
    assert SOURCE in work.fold(2)


@pytest.mark.parametrize("output", ["Ça n'a pas marché.", "", "Applied 1 of 2 edits, 1 failed."])
def test_an_edit_that_nothing_confirms_is_neither_made_nor_unmade(work, output):
    work.step("read", SOURCE, path="cart.py")
    work.step("edit", output, **EDIT)
    text = work.fold(2)
    assert OLD not in text and NEW not in text and "subtotal = sum(items)" in text
    assert "effect is unknown:\ncart.py" in text


@pytest.mark.parametrize(
    ("command", "folder", "output"),
    [
        ("pytest -q", "api", codex("running with session ID 4711", "....")),
        ("pytest -q", "api", "Command running in background with ID: b7."),
        ("pytest -q", "api", "The user doesn't want to proceed with this tool use."),
        ("pytest -q", "worker", codex("exited with code 0", "9 passed")),
        ("cd ../worker && pytest -q", "api", codex("exited with code 0", "9 passed")),
        ("pytest -q -k tax", "api", codex("exited with code 0", "1 passed")),
        ("pytest -q tests/test_c", "api", codex("exited with code 0", "1 passed")),
    ],
)
def test_a_failure_stays_open_until_a_run_that_covers_it_succeeds(work, command, folder, output):
    work.step("exec_command", FAILED, cmd="pytest -q tests/test_cart.py", workdir="api")
    work.step("exec_command", output, cmd=command, workdir=folder)
    assert "assert 12 == 15" in work.fold(2) and "failed; later" not in work.text()


def test_another_target_mends_nothing(work):
    work.step("bash", FAILED, command="make test")
    work.step("bash", "[exit status 0]", command="make")
    assert "`make test` failed\n" in work.fold(2)


def test_a_failure_says_since_when(work):
    for _ in range(3):
        work.step("bash", FAILED, command="pytest")
    assert "#7 `pytest` failed, with the same error as in #3" in work.fold(2)


NOTIFIED = (
    "<task-notification>\n<task-id>4711</task-id>\n<status>failed</status>\n</task-notification>"
)


@pytest.mark.parametrize("told", ["by a call", "by the client"])
def test_a_job_is_listed_until_its_end_is_seen(work, told):
    work.step("exec_command", codex("running with session ID 4711"), cmd="pytest -q")
    work.step("write_stdin", codex("running with session ID 4711", ".."), session_id=4711)
    assert "no end seen:\n#3 `pytest -q`, with the id 4711" in work.fold(3)
    if told == "by a call":
        work.step("write_stdin", codex("exited with code 1", FAILED), session_id=4711)
    else:
        work.turn("Waiting.", NOTIFIED)
    assert "`pytest -q` failed" in work.fold(2) and "no end seen" not in work.text()


def test_one_name_in_two_folders_is_two_files_and_one_file_has_one_name(work):
    work.step("shell", SOURCE, command="cat cart.py", workdir="/r/api")
    work.step("shell", "QUEUE_DEPTH = 12\n", command="cat cart.py", workdir="/r/worker")
    work.step("edit", path="api/cart.py", old=f"    subtotal = sum(items)\n{OLD}", new=NEW)
    text = work.fold(2)
    assert "Files changed:\n/r/api/cart.py\nFiles read:\n/r/worker/cart.py\n" in text
    assert f"def total(items):\n{NEW}" in text and "QUEUE_DEPTH" in text


def test_an_empty_line_in_a_command_changes_no_file(work):
    work.step("bash", "1 passed", command="rm -f old.txt\n\npytest")
    assert "\npytest\n" not in work.fold(2)


def test_a_rename_that_stands_twice_on_a_line_is_made_once_in_each_place(work):
    work.step("read", "def area(size):\n    return size * size", path="a.py")
    work.step("edit", path="a.py", old="size", new="size_cm", replace_all=True)
    assert "def area(size_cm):\n    return size_cm * size_cm\n" in work.fold(2)


def test_a_hunk_changes_only_the_place_after_its_anchor(work):
    body = "    check(path)\n    return None\n"
    work.step("read", f"def load(path):\n{body}def save(path):\n{body}", path="a.py")
    hunk = "@@ def save(path):\n     check(path)\n-    return None\n+    return write(path)"
    work.step("apply_patch", input=f"*** Begin Patch\n*** Update File: a.py\n{hunk}\n*** End Patch")
    assert f"{body}def save(path):\n    check(path)\n    return write(path)\n" in work.fold(2)


def test_passages_come_from_any_output_without_lines_that_were_since_replaced(work):
    work.step("bash", f"a.py\n{SOURCE}", command="ls && cat cart.py")
    work.step("edit", path="cart.py", old=OLD, new=NEW)
    text = work.fold(2)
    assert "<ff:output of #3 ls && cat cart.py>\na.py\ndef total(items):" in text
    assert OLD not in text and NEW in text
