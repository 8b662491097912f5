"""Done means checked, and a goal may have a score."""

import itertools

import pytest

from fanfold.agent import Phase, undo
from fanfold.agent.checks import admits_failure
from fanfold.agent.checks import tests_passed as outcome_of
from fanfold.agent.kit import Result
from fanfold.agent.scores import value_of
from fanfold.message import Message
from support.agents import GOAL, UNCHECKED, bash, call, finish, noise

FAILING = "echo '1 failed, 4 passed' | tail -1"


def write(path, content):
    return call("write", path=path, content=content)


@pytest.mark.parametrize("claim", [finish("All done, tests pass."), "All done."])
def test_the_check_turns_a_false_finish_into_a_fix(bench, claim):
    (bench.folder / "add.sh").write_text("echo $((2 - 2))")
    bench.controls.set_goal(None, check='n=$(sh add.sh); echo "got $n"; [ $n = 4 ]')
    status = bench.run([claim, call("edit", path="add.sh", old="-", new="+"), claim])

    assert (status.state, status.steps) == (Phase.DONE, 3) and "Checked: " in status.reason
    assert "got 0\n[exit status 1]" in bench.prompts()[1]
    overview = bench.controls.overview()
    assert [(run.step, run.passed) for run in overview.checks] == [(1, False), (3, True)]
    assert (overview.changed_files, overview.failures) == ({"add.sh": "changed"}, [])


def test_no_wording_gets_past_a_failing_check(bench):
    bench.controls.set_goal(None, check="false")
    status = bench.run((finish(f"Done, take {n}.") for n in itertools.count()), steps=20)
    assert status.state is Phase.REPEATING


def test_a_check_that_is_cut_short_is_no_verdict(bench):
    bench.controls.set_goal(None, check="sleep 600")
    assert bench.run([finish()], seconds=1).state is Phase.LIMITED
    assert bench.controls.overview().checks == []


def test_finished_work_must_pass_a_new_check_and_stays_open_once_it_fails_one(bench):
    bench.run([finish()])
    bench.controls.set_goal(GOAL, check="test -e ok")
    assert bench.run([finish(), bash("touch ok"), finish()]).steps == 4
    bench.controls.say("Is it all there?")
    script = [bash("rm ok"), finish(), "It was.", finish("It is gone.", stuck=True)]
    assert bench.run(script).state is Phase.STUCK


def test_with_no_check_a_finish_after_failing_tests_is_challenged_once(bench):
    status = bench.run([bash(FAILING), *noise(6), finish("Tests pass."), finish("Really.")])
    assert "your last run of tests failed" in bench.prompts()[-1]
    assert status.state is Phase.DONE and status.reason.startswith("Really.\nNothing checked this")
    assert "1 failed" in status.reason


def test_a_finish_after_the_tests_were_mended_is_not_challenged(bench):
    status = bench.run([bash(FAILING), bash("echo 5 passed"), finish()])
    assert status.reason == "It works." + UNCHECKED


def test_with_no_check_a_report_that_admits_failure_never_ends_as_done(bench):
    status = bench.run([finish("Done. 3 tests fail.") for _ in range(2)])
    assert (status.state, status.steps) == (Phase.STUCK, 2)


def test_the_users_check_decides_and_the_report_keeps_the_admission(bench):
    bench.controls.set_goal(None, check="true")
    status = bench.run([finish("Done. 3 tests fail.")])
    assert (status.state, status.steps) == (Phase.DONE, 1)
    assert status.reason == "Done. 3 tests fail.\nChecked: `true` passes."


@pytest.mark.parametrize(
    ("report", "admits"),
    [
        ("Done, but test_parse still fails.", True),
        ("Finished: 12 passed, 2 failed.", True),
        ("Fixed the parser; two tests are failing.", True),
        ("I fixed one bug and the other test is still failing.", True),
        ("The tests don't pass.", True),
        ("I couldn't fix the last one.", True),
        ("Fixed the 3 failing tests. All pass.", False),
        ("12 passed, 0 failed.", False),
        ("No tests fail.", False),
        ("No tests are still failing.", False),
        ("Two tests failed before the change.", False),
        ("The new test fails, as requested.", False),
        ("The build fails if the key is missing.", False),
    ],
)
def test_admissions_are_told_from_other_talk_of_failure(report, admits):
    assert admits_failure(report) == admits


@pytest.mark.parametrize(
    ("command", "output", "failed", "passed"),
    [
        ("cd app && .venv/bin/python -m pytest -q", "ImportError", True, False),
        ("python test_shop.py", "AssertionError", True, False),
        ("./run_tests.sh", "", True, False),
        ("cargo test 2>&1 | tail", "test result: FAILED. 3 passed; 1 failed", False, False),
        ("./verify | cat", "ok 1 - adds\nnot ok 2 - rounds", False, False),
        ("./verify | cat", "--- FAIL: TestSum (0.00s)", False, False),
        ("go test ./...", "ok  \tshop\t0.1s", False, True),
        ("grep -n total test_shop.py", "", True, None),
        ("python -m pip install pytest", "no network", True, None),
        ("test -e out", "", True, None),
    ],
)
def test_runs_of_tests_are_recognised(command, output, failed, passed):
    (made,) = Message.parse(bash(command)).tool_calls
    assert outcome_of(made, Result(output, failed)) is passed


@pytest.mark.parametrize(
    ("output", "value"),
    [
        ("warming up\n-1.5e3\nwarning: slow\n", -1500),
        ("Score: 87%\r\n", 87),
        ("128/256 right, in 11 bytes", None),
        ("1,234", None),
        ("nan", None),
        ("1e999", None),
    ],
)
def test_a_score_is_a_line_that_holds_only_a_number(output, value):
    assert value_of(Result(output)) == value
    assert value_of(Result(output, failed=True)) is None


def test_scores_are_logged_shown_across_folds_and_the_best_is_restored(new_bench):
    bench = new_bench(budget=2500)
    bench.checkpoints = True
    (bench.folder / "n").write_text("50")
    bench.controls.set_goal(None, score="date +%N > log; cat n", minimize=True)
    tries = [write("n", "20"), bash("ls"), write("n", "junk"), write("n", "70"), *noise(8)]
    bench.run([*tries, write("STATE.txt", "70 is worse")], steps=13)

    overview = bench.controls.overview()
    values = [(score.step, score.value) for score in overview.scores]
    assert values == [(0, 50), (1, 20), (3, None), (4, 70), (13, 70)]
    assert (overview.best.step, overview.best.tried) == (1, 'write("n", "20")')
    assert bench.chat.status().folds and all("Scores so far" in text for text in bench.prompts())
    assert 'step 1: 20 (best), write("n", "20")' in bench.prompts()[-1]
    assert 'step 4: 70, write("n", "70")' in bench.prompts()[-1]
    assert bench.results()[3].endswith("[Score now: 70. The best is 20, at step 1]")
    assert not bench.chat.directives()

    bench.run([call("restore_best"), bash("echo 90 > n")], steps=2)
    assert [score.value for score in bench.controls.overview().scores[-2:]] == [20, 90]
    assert (bench.folder / "STATE.txt").read_text() == "70 is worse"
    undo.undo(bench.chat, undo.best_checkpoint(bench.chat))
    assert (bench.folder / "n").read_text() == "20"
    assert [made.step for made in bench.controls.overview().undos] == [14, 15]

    bench.controls.set_goal(None, minimize=False)
    assert bench.controls.overview().best is None


def test_a_score_command_that_prints_no_number_is_reported(bench):
    bench.controls.set_goal(None, score="echo 3 of 4")
    bench.run([finish()])
    assert "only the number" in bench.news("notice")[0].text
