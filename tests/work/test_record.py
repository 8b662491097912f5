"""The work record: after any number of folds, the prompt says where the work stands."""

import json

import pytest

import fanfold
from fanfold.conversation import lookup
from fanfold.memory.work import WorkState, state_of
from fanfold.store import schema
from support.talk import assistant, result, segments, text_of, user, words
from support.work import FAILED, NEW, OLD, PATCH, SOURCE, Work

LAYOUTS = pytest.mark.parametrize("layout", ["steady", "fill"])


@LAYOUTS
def test_after_ten_folds_it_says_what_was_asked_changed_and_failed(store, layout):
    work = Work(store, layout=layout)
    work.step("read", SOURCE, path="cart.py")
    work.step("edit", path="cart.py", old=OLD, new=NEW)
    work.step("bash", "Applied 1 migration.", command="./manage migrate")
    work.step("bash", FAILED, command="pytest -q")
    work.step("todowrite", todos=[{"content": "Fix shipping", "status": "pending"}])
    text = work.fold(10)
    told = ["Fix the cart's total.", "Files changed:\ncart.py", "manage migrate` gave no status"]
    told += ["test_total - assert 12 == 15", SOURCE.replace(OLD, NEW), "Fix shipping"]
    assert sorted(told, key=text.index) == told
    assert OLD not in text and "[100%]" not in text
    assert store.verify() == []


def test_between_folds_the_prompt_only_grows(work):
    before = work.fold(2)
    work.step("bash", "ok", command="ls")
    assert work.text().startswith(before)


def test_only_the_latest_plan_is_shown_whatever_the_tool_is_called(work):
    for status in ("pending", "completed"):
        work.step("set_list", todos=[{"content": "Backfill", "status": status}])
        text = work.fold(2)
    assert "[completed] Backfill" in text and "pending" not in text


def test_a_mended_failure_does_not_read_as_open(work):
    work.step("bash", FAILED, command="python -m pytest tests/test_cart.py::test_total -q")
    work.step("edit", path="cart.py", old=OLD, new=NEW)
    assert "-q` failed, before later edits" in work.fold(2)
    work.step("bash", "3 passed in 0.1s", command="pytest tests/test_other.py")
    assert "failed; later" not in work.fold(2)
    work.step("bash", "4 passed in 0.1s", command="uv run pytest 2>&1 | tail -5")
    text = work.fold(2)
    assert (
        "failed; later `uv run pytest 2>&1 | tail -5` succeeded" in text and "12 == 15" not in text
    )


@pytest.mark.parametrize(
    "command",
    [
        "sed -i 's/FEE/COST/' shop/cart.py",
        "cd shop && sed -i '' -e s/a/b/ cart.py",
        "echo x >> /repo/shop/cart.py",
        "git checkout -- shop/cart.py",
        "git stash",
        "ruff format .",
        "rm -r shop",
        "for f in shop/*.py; do sed -i s/a/b/ $f; done",
        "python - <<'E'\nopen('shop/cart.py', 'w').write('')\nE",
        "grep -rl FEE . | xargs sed -i s/FEE/COST/",
        "find . -name '*.py' -exec sh -c 'rewrite {}' +",
        "npx prettier -w shop/cart.py",
        "curl -sS -o shop/cart.py https://example.org/cart",
        "python bump.py shop/cart.py",
        "sort -o shop/cart.py shop/cart.py",
        "gh pr checkout 12",
        "bash -lc 'cd shop; cp ../other.py cart.py'",
        "npm run format -- shop/cart.py",
        "echo 'never closed > shop/cart.py",
    ],
)
def test_text_that_a_command_may_have_changed_is_not_shown(work, command):
    work.step("read", SOURCE, path="shop/cart.py")
    assert OLD in work.fold(2)
    work.step("bash", command=command)
    assert OLD not in work.fold()
    assert OLD not in work.fold(2)


@pytest.mark.parametrize(
    "command",
    [
        "pytest -q shop/cart.py",
        "python shop/cart.py",
        "git add shop/cart.py && git commit -m 'format shop/cart.py'",
        "git checkout -b mine",
        "ruff format --check .",
        "find shop -name '*.py' | xargs -I{} sh -c 'wc -l {}'",
        "echo 'rm shop/cart.py'",
    ],
)
def test_text_stays_after_a_command_that_only_reads_it(work, command):
    work.step("read", SOURCE, path="shop/cart.py")
    work.step("bash", command=command)
    assert SOURCE in work.fold(2) and "Files changed" not in work.text()


def test_a_task_that_sounds_like_a_formatter_puts_text_in_doubt_until_it_is_read_again(work):
    work.step("read", SOURCE, path="shop/cart.py")
    work.step("bash", command="npm run lint:fix")
    assert f"#5 may have reformatted it since</ff:note>\n<ff:lines 1-3>\n{SOURCE}" in work.fold(2)
    work.step("read", SOURCE, path="shop/cart.py")
    assert f"<ff:file shop/cart.py>\n<ff:lines 1-3>\n{SOURCE}" in work.fold(2)


def test_a_formatter_that_says_it_changed_nothing_is_believed(work):
    work.step("read", SOURCE, path="shop/cart.py")
    work.step("bash", "3 files left unchanged", command="ruff format .")
    assert OLD in work.fold(2)
    work.step("bash", "1 file reformatted, 2 files left unchanged", command="ruff format .")
    assert OLD not in work.fold(2)


BLOCK = f"------- SEARCH\n{OLD}\n=======\n{NEW}\n+++++++ REPLACE"


def numbered(form):
    return "\n".join(form.format(*line) for line in enumerate(SOURCE.splitlines(), 1))


CLIENTS = {
    "Claude Code": [
        (
            "Read",
            numbered("{:6}→{}") + "\n<system-reminder>x</system-reminder>",
            {"file_path": "cart.py"},
        ),
        (
            "MultiEdit",
            "ok",
            {"file_path": "cart.py", "edits": [{"old_string": OLD, "new_string": NEW}]},
        ),
    ],
    "Codex": [
        (
            "exec_command",
            f"Process exited with code 0\nOutput:\n{SOURCE}",
            {"cmd": "sed -n '1,9p' cart.py"},
        ),
        ("apply_patch", "Success.", {"input": PATCH}),
    ],
    "OpenCode": [
        (
            "read",
            f"<content>\n{numbered('{}: {}')}\n\n(End of file)\n</content>",
            {"filePath": "cart.py"},
        ),
        ("edit", "ok", {"filePath": "cart.py", "oldString": OLD, "newString": NEW}),
    ],
    "Pi": [
        ("read", SOURCE, {"path": "cart.py"}),
        ("edit", "ok", {"path": "cart.py", "oldText": OLD, "newText": NEW}),
    ],
    "Cline": [
        ("read_file", f"[read_file for 'cart.py'] Result:\n{SOURCE}", {"path": "cart.py"}),
        ("replace_in_file", "ok", {"path": "cart.py", "diff": BLOCK}),
    ],
    "OpenHands": [
        (
            "str_replace_editor",
            "OBSERVATION:\n" + numbered("{:6}\t{}"),
            {"command": "view", "path": "cart.py"},
        ),
        (
            "str_replace_editor",
            "ok",
            {"command": "str_replace", "path": "cart.py", "old_str": OLD, "new_str": NEW},
        ),
    ],
    "Cline, with absolute paths": [
        ("read_file", SOURCE, {"absolutePath": "cart.py"}),
        ("replace_in_file", "Saved.", {"absolutePath": "cart.py", "diff": BLOCK}),
    ],
    "Codex's exec": [
        ("shell", SOURCE, {"command": "cat cart.py"}),
        (
            "exec",
            "Script completed\nWall time 0.0 seconds\nOutput:\n\n{}",
            {"input": f"text(await tools.apply_patch({json.dumps(PATCH)}));"},
        ),
    ],
    "Copilot CLI": [
        ("view", numbered("{}. {}"), {"path": "cart.py"}),
        ("edit", "File cart.py updated.", {"path": "cart.py", "old_str": OLD, "new_str": NEW}),
    ],
    "Crush": [
        ("view", f"<file>\n{numbered('{:6}|{}')}\n</file>\n", {"file_path": "cart.py"}),
        (
            "edit",
            "Content replaced",
            {"file_path": "cart.py", "old_string": OLD, "new_string": NEW},
        ),
    ],
    "Roo": [
        ("read_file", f"File: cart.py\n{numbered('{} | {}')}", {"path": "cart.py"}),
        ("apply_patch", "Applied.", {"patch": PATCH}),
    ],
    "Hermes": [
        (
            "read_file",
            json.dumps({"content": numbered("{}|{}"), "total_lines": 3}),
            {"path": "cart.py"},
        ),
        ("patch", '{"success": true}', {"path": "cart.py", "old_string": OLD, "new_string": NEW}),
    ],
    "Continue": [
        ("Read", f"Content of cart.py:\n{SOURCE}", {"filepath": "cart.py"}),
        (
            "single_find_and_replace",
            "Successfully edited cart.py",
            {"filepath": "cart.py", "old_string": OLD, "new_string": NEW},
        ),
    ],
    "Goose": [
        ("shell", SOURCE, {"command": "cat cart.py"}),
        ("edit", "Edited cart.py", {"path": "cart.py", "before": OLD, "after": NEW}),
    ],
    "a shell": [
        ("terminal", "", {"command": f"cat > cart.py <<'E'\n{SOURCE}E"}),
        ("shell", "Done", {"command": ["bash", "-lc", f"apply_patch <<'E'\n{PATCH}\nE"]}),
    ],
    "by argument names": [
        ("fs_open", SOURCE, {"filename": "cart.py"}),
        ("fs_change", "ok", {"filename": "cart.py", "old_text": OLD, "new_text": NEW}),
    ],
}


@pytest.mark.parametrize("client", CLIENTS)
def test_each_clients_reads_and_edits_are_understood(work, client):
    for tool, output, arguments in CLIENTS[client]:
        work.step(tool, output, **arguments)
    text = work.fold(2)
    assert SOURCE.replace(OLD, NEW) in text and "Files changed:\ncart.py\n" in text


WRITTEN = {
    "Cline": (
        f"<replace_in_file>\n<path>cart.py</path>\n<diff>\n{BLOCK}\n</diff>\n</replace_in_file>",
        "[replace_in_file for 'cart.py'] Result:\nSaved.",
    ),
    "Aider": (
        f"cart.py\n```python\n<<<<<<< SEARCH\n{OLD}\n=======\n{NEW}\n>>>>>>> REPLACE\n```",
        "I updated the files.",
    ),
    "a shell": (f"```bash\ncat > cart.py <<E\n{NEW}\nE\n```", "<returncode>0</returncode>"),
}


@pytest.mark.parametrize("client", WRITTEN)
def test_calls_that_are_written_as_text_are_understood(work, client):
    call, answer = WRITTEN[client]
    for number in range(120):
        name = "cart.py" if number == 0 else "other.py"
        work.chat.extend([assistant(call.replace("cart.py", name)), user(answer)])
    assert "Files changed:\ncart.py\nother.py\n" in work.text()


def test_an_edit_that_was_refused_changes_nothing_and_is_remembered(work):
    work.step("read", SOURCE, path="cart.py")
    work.step("edit", "Error: the text stands twice", path="cart.py", old=OLD, new=NEW)
    text = work.fold(2)
    assert SOURCE in text and "Files changed" not in text and "stands twice" in text


def test_the_text_comes_back_when_a_read_is_answered_with_unchanged(work):
    work.step("read", SOURCE, path="cart.py")
    for number in range(30):
        work.step(
            "read",
            "\n".join(f"    total_{n} = shipping_fee({number})" for n in range(40)),
            path=f"{number}.py",
        )
    assert OLD not in work.text()
    work.step("read", "File unchanged since last read.", path="cart.py")
    assert SOURCE in work.text()


@pytest.mark.parametrize(
    "step",
    [("cat lexer.c", "int main"), ("./configure", "checking\n" * 99 + "error: no yywrap")],
    ids=["the file", "the error"],
)
def test_a_failed_attempt_comes_back_when_work_returns_to_it(work, step):
    noise = "".join(f"compiling unit {number}\n" for number in range(2000))
    work.step("bash", f"{noise}error: undefined yywrap\n[exit status 1]", command="cc -O9 lexer.c")
    for number in range(20):
        work.step("bash", f"error: no rule {number}\n[exit status 2]", command=f"./try {number}")
    assert "cc -O9" not in work.fold(2)
    work.step("bash", step[1], command=step[0])
    assert "`cc -O9 lexer.c` failed\n  > error: undefined yywrap" in work.text()


def test_a_failed_attempt_comes_back_even_if_that_step_sets_off_a_fold(sqlite):
    work = Work(sqlite)
    work.step("bash", "error: undefined yywrap\n[exit status 1]", command="cc -O9 lexer.c")
    for number in range(30):
        lines = "\n".join(f"    total_{n} = shipping_fee({number})" for n in range(40))
        work.step("read", lines, path=f"{number}.py")
        work.step("bash", f"error: no rule {number}\n[exit status 2]", command=f"./try {number}")
    assert "yywrap" not in work.fold()
    start, folded = work.chat, []
    for size in range(0, 900, 10):
        work.chat = start.branch(f"padded with {size}")
        work.step("grep", "match " * (size // 2), pattern="x")
        work.step("grep", "match " * (size // 2), pattern="y")
        before = work.chat.status().folds
        work.step("bash", "int main", command="cat lexer.c")
        folded.append(work.chat.status().folds > before)
        assert "undefined yywrap" in work.text()
    assert any(folded)


def test_project_rules_and_skills_never_fold(sqlite):
    rules = "<system-reminder>\nNever edit vendored/.\n</system-reminder>\nWhat is in src?"
    work = Work(sqlite, rules)
    work.step("Skill", "Always tag releases.", skill="release")
    work.step("read", "Money is held in cents.", path="lib/AGENTS.md")
    work.chat.extend([assistant("Code."), user("Now fix the total."), user("Tool loaded.")])
    text = work.fold(10)
    for kept in (
        "Never edit vendored/.",
        "Always tag releases.",
        "held in cents.",
        "fix the total.",
    ):
        assert text.count(kept) == 1


def test_a_rewind_takes_back_what_the_record_learned_after_it(work):
    work.step("read", SOURCE, path="cart.py")
    work.fold(2)
    kept = work.chat.status().messages
    work.step("edit", path="cart.py", old=OLD, new=NEW)
    work.fold(2)
    work.chat.rewind(kept)
    assert NEW not in work.text() and OLD in work.fold()


def test_an_edit_that_someone_folded_by_hand_still_counts(work):
    work.step("read", SOURCE, path="cart.py")
    work.step("edit", path="cart.py", old=OLD, new=NEW)
    work.step("bash", command="ls")
    work.chat.fold([4], "An edit.")
    assert SOURCE.replace(OLD, NEW) in work.fold(2)


def test_a_purged_message_leaves_the_record_and_its_receipts(sqlite):
    work = Work(sqlite)
    work.step("read", "password = hunter2hunter2", path="secrets.ini")
    work.step("write", path="cart.py", content=SOURCE)
    assert "hunter2" in work.fold(2)
    reply = fanfold.ask(work.chat, None, fanfold.models.ScriptedModel(["Done."], tokenizer=words))
    sqlite.purge(conversation="c", message=3)
    assert "hunter2" not in work.text() + text_of(work.chat.receipt(reply.id).prompt)
    assert SOURCE in work.text() and sqlite.verify() == []


def test_what_is_carried_stays_bounded(sqlite):
    work = Work(sqlite, budget=4000)

    def steps():
        for number in range(2000):
            arguments = json.dumps({"path": f"f{number}.py", "content": "pass"})
            call = {"id": "c", "function": {"name": "write", "arguments": arguments}}
            yield from (assistant(None, tool_calls=[call]), result("c"))

    work.chat.extend(steps())
    with work.chat.log() as log:
        window = work.chat.window(log)
    state = state_of(window)
    assert (
        len(state.files) <= 100 and len(state.changes) <= 1500 and state.changed[-1] == "f1999.py"
    )
    assert segments(work.chat.prompt(), "record")[0].tokens < 2000


def test_the_state_is_saved_at_folds_and_can_always_be_made_again(store, monkeypatch):
    work = Work(store)
    work.step("read", SOURCE, path="cart.py")
    work.step("edit", path="cart.py", old=OLD, new=NEW)
    work.step("bash", FAILED, command="pytest")
    work.fold(6)

    def loaded():
        work.chat._remembered = None
        with work.chat.log() as log:
            return state_of(work.chat.window(log))

    taken, advanced = [], WorkState.advanced

    def counting(state, messages, keep):
        taken.extend(messages := list(messages))
        return advanced(state, messages, keep)

    monkeypatch.setattr(WorkState, "advanced", counting)
    saved = loaded()
    assert len(taken) < 4 and saved.changed == ["cart.py"]
    with store.database.writing() as connection:
        assert connection.execute(schema.snapshots.delete()).rowcount == 3
    assert loaded() == saved and len(taken) >= work.chat.status().messages


def test_in_a_large_window_most_folds_leave_the_front_as_it_is(sqlite):
    work = Work(sqlite, budget=12000)
    work.step("read", SOURCE, path="cart.py")
    front = work.fold().partition("</ff:work>")[0]
    work.step("edit", path="cart.py", old=OLD, new=NEW, remark="The fee depends on the items.")
    later = work.fold()
    assert later.startswith(front) and "it overrides the above" in later
    assert NEW in later and "The fee depends on the items." in later
    work.step("bash", command="./codemod cart.py")
    assert "subtotal" not in work.fold() and sqlite.verify() == []


def test_a_purge_reaches_a_passage_that_a_later_record_shows(sqlite):
    work = Work(sqlite, budget=12000)
    work.step("read", "password = hunter2hunter2", path="secrets.ini")
    work.fold(3)
    sqlite.purge(conversation="c", message=3)
    assert "hunter2" not in work.text() + work.fold() and sqlite.verify() == []


def test_named_tools_and_files_never_fold(store):
    work = Work(store, keep=["schema.sql", "mcp__wiki__*"])
    work.step("read", "CREATE TABLE carts (total INTEGER);", path="/srv/db/schema.sql")
    work.step("mcp__wiki__page", "Releases go out on Tuesdays.", title="Releases")
    for n in range(30):
        work.step("read", f"other_{n} = {n}\n" * 40, path=f"other{n}.py")
    work.chat = store.conversation("c", tokenizer=words)
    text = work.fold(10)
    assert "CREATE TABLE carts" in text and "go out on Tuesdays" in text
    with pytest.raises(fanfold.InvalidInput, match="list of tool names"):
        store.conversation("c", keep="schema.sql")


@LAYOUTS
def test_recall_never_shows_text_from_before_an_edit(sqlite, layout):
    work = Work(sqlite, layout=layout, budget=3000)
    work.step("read", SOURCE, path="cart.py")
    work.step("bash", command="sed -i s/SHIPPING_FEE/0/ cart.py")
    work.fold(2)
    assert OLD not in work.text("Earlier, what did total return? Was it subtotal + SHIPPING_FEE?")
    found = lookup.look_up(work.chat, {"query": "subtotal"}, 2000)
    assert "(outdated: the file may have changed since)" in found


def test_an_open_failure_outlasts_later_checks_in_a_small_window(sqlite):
    work = Work(sqlite, budget=600)
    work.step("bash", FAILED, command="pytest tests/test_cart.py")
    for n in range(9):
        work.step("bash", "1 passed", command=f"pytest tests/test_{n}.py")
    assert "assert 12 == 15" in work.fold(3)


@pytest.mark.parametrize("later", [("sh publish --help", "usage"), ("make", "error E4471")])
def test_a_rare_failure_outlasts_many_common_ones(work, later):
    work.step("bash", "error E4471: quota exhausted\n[exit status 1]", command="sh publish")
    for n in range(200):
        work.step("bash", f"rm: f{n}: No such file\n[exit status 1]", command=f"rm f{n}")
    assert "quota exhausted" not in work.fold()
    work.step("bash", f"{later[1]}\n[exit status 1]", command=later[0])
    assert "quota exhausted" in work.text()
