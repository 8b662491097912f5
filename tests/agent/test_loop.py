"""The loop, with a scripted model and real tools."""

import itertools
import json

import pytest

from fanfold.agent import goals, replies
from fanfold.agent.controls import Phase
from fanfold.agent.loop import MOST_CORRECTIONS, MOST_NUDGES
from fanfold.message import Message
from fanfold.models import Completion, Usage
from fanfold.models.failures import Failure, failure
from support.agents import GOAL, UNCHECKED, bash, call, finish, noise

LAYOUTS = pytest.mark.parametrize("layout", ["steady", "fill"])


def cut_off(reply):
    return Completion(Message.parse(reply), "length", Usage())


def raw_call(arguments):
    reply = bash("")
    reply["tool_calls"][0]["function"]["arguments"] = arguments
    return reply


def saying(bench, text, reply, name=""):
    """A step during which a person speaks."""
    return lambda request: bench.controls.say(text, name) or reply


@LAYOUTS
def test_it_works_across_folds_with_the_goal_and_the_guide_in_every_prompt(new_bench, layout):
    bench = new_bench(layout=layout)
    (bench.folder / "AGENTS.md").write_text("Indent with three spaces.")
    status = bench.run(
        [*noise(14), call("write", path="out.txt", content="hi"), finish("Wrote it.")]
    )

    assert (status.state, status.reason, status.steps) == (Phase.DONE, "Wrote it." + UNCHECKED, 16)
    assert (bench.folder / "out.txt").read_text() == "hi"
    assert bench.chat.status().folds >= 3
    assert all(GOAL in text and "Indent with three spaces." in text for text in bench.prompts())


def test_a_long_guide_is_cut_with_a_notice_and_a_linked_one_is_not_read(bench, tmp_path):
    guide = bench.folder / "AGENTS.md"
    guide.write_text("".join(f"Rule {number}: be tidy.\n" for number in range(5000)))
    bench.run(noise(1), steps=1)
    assert "Rule 1:" in bench.prompts()[0] and "Read AGENTS.md for the rest" in bench.prompts()[0]

    (tmp_path / "private").write_text("hunter2")
    guide.unlink()
    guide.symlink_to(tmp_path / "private")
    bench.run(noise(1), steps=1)
    assert "hunter2" not in bench.prompts()[0]
    cut, refused = (notice.text for notice in bench.news("notice"))
    assert "only the first" in cut and "outside the working folder" in refused


def test_no_work_is_done_without_a_guide_that_cannot_be_decoded(bench):
    (bench.folder / "AGENTS.md").write_bytes("Be tidy.\nNever touch café/.".encode("cp1252"))
    assert "line 2 of AGENTS.md is not UTF-8" in bench.run([]).reason
    (bench.folder / "AGENTS.md").write_text("Never touch café/.", "utf-16")
    bench.run([finish()])
    assert "Never touch café/." in bench.prompts()[0]


def test_it_has_room_to_work_in_a_very_small_window(new_bench):
    bench = new_bench(budget=700)
    assert bench.run([*noise(4), finish()]).state is Phase.DONE


def test_a_goal_too_large_for_every_prompt_is_refused_and_can_be_run_with_more_room(new_bench):
    bench = new_bench(goal="Port the zebra parser. " * 300)
    status = bench.run([])
    assert status.state is Phase.FAILED and "raise --budget" in status.reason
    bench.chat.set_budget(8000)
    assert bench.run([finish()]).state is Phase.DONE


def test_folded_output_is_found_and_read_back_in_pages(bench):
    def read_the_hit(request):
        hit = next(line for line in bench.results()[-1].splitlines() if " tool " in line)
        return call("read_message", id=hit.split()[0], page=2)

    script = [bash("echo quokka; seq 1000"), *noise(5), call("search_log", query="quokka")]
    bench.run([*script, read_the_hit, call("read_message", id=9999)], steps=9)
    found, page, missing = bench.results()[-3:]
    assert "search_log" not in found
    assert "\n300\n301\n" in page and "page 2 of" in page and "quokka" not in page
    assert "no message 9999" in missing


def test_max_steps_counts_this_run(bench):
    assert bench.run(noise(9, 1), steps=3).state is Phase.LIMITED
    assert bench.run(noise(9, 1), steps=2).steps == 5
    assert len(bench.results()) == 5


def test_a_time_limit_ends_a_long_command(bench):
    status = bench.run([bash("sleep 600")], seconds=0.5)
    assert (status.state, status.reason) == (Phase.LIMITED, "its time is up")


def test_a_server_that_goes_away_is_waited_for_and_a_refusal_is_not(bench, monkeypatch):
    monkeypatch.setattr("fanfold.agent.driver.FIRST_PAUSE", 0.001)
    down, refusal = Failure("cannot reach it", transient=True), Failure("no such model", status=404)
    status = bench.run([bash("echo 1"), down, down, Failure("broke off"), bash("echo 2"), refusal])

    assert (status.state, status.reason, status.steps) == (Phase.FAILED, "no such model", 2)
    states = [news.state for news in bench.news("status")]
    assert states == [Phase.WORKING, Phase.WAITING, Phase.WORKING, Phase.FAILED]


# Pitfall 2: a stale task.


@LAYOUTS
def test_a_correction_stays_after_the_goal_in_every_prompt(new_bench, layout):
    bench = new_bench(layout=layout)
    correction = "It should be vertical tabs, as it turns out."
    script = [saying(bench, correction, bash("true")), *noise(4)]
    script += [saying(bench, "How far along are you?", bash("ls")), "Half way.", *noise(8)]
    bench.run([*script, finish()])

    for text in bench.prompts()[1:]:
        assert text.index(GOAL) < text.index(correction)
    last = bench.model.requests[-1].messages
    assert not any(m["content"].endswith("How far along are you?") for m in last if m["content"])


@LAYOUTS
def test_finished_work_never_reads_as_pending(new_bench, layout):
    bench = new_bench(layout=layout)
    bench.run([finish()])
    assert bench.run([]).state is Phase.DONE

    bench.controls.say("Now rename the giraffe module.")
    assert bench.run([*noise(10), finish()]).state is Phase.DONE
    for text in bench.prompts():
        assert text.index(GOAL) < text.index("is done. Do not do it again")
        assert text.index("is done. Do not") < text.rindex("Now rename the giraffe module.")

    bench.controls.set_goal("Document the okapi API.")
    bench.run([*noise(6), finish()])
    assert all("Document the okapi API." in text for text in bench.prompts())
    pins = [
        s.text
        for s in bench.chat.receipt(bench.chat.messages()[-3].id).prompt.segments
        if s.kind == "pin"
    ]
    assert len(pins) == 1 and "okapi" in pins[0]


@pytest.mark.parametrize(
    ("text", "asks_for_work"),
    [
        ("what is going on?", False),
        ("why are you stuck", False),
        ("Hi! Did the tests pass?", False),
        ("status", False),
        ("thanks", False),
        ("Could you use port 81?", True),
        ("What is going on? Skip the docs.", True),
        ("How about a hash table?", True),
        ("when that is over, delete the logs", True),
        ("Where possible, use iterators.", True),
        ("Status codes must stay the same.", True),
        ("Can we also add a --verbose flag?", True),
        ("改用端口 81", True),
    ],
)
def test_questions_are_told_from_requests(text, asks_for_work):
    assert goals.is_request(text) == asks_for_work


def test_a_request_that_a_program_appended_is_taken_up(bench):
    bench.run([finish()])
    bench.chat.append("Now rename the giraffe module.")
    assert bench.run([bash("true"), finish()]).steps == 3


# The record


@LAYOUTS
def test_a_question_is_answered_from_the_record_and_the_work_goes_on(new_bench, layout):
    bench = new_bench(layout=layout)
    script = [bash("echo 'linker: libgnu missing'; exit 2")]
    script += [call("write", path="link.mk", content="-lgnu"), *noise(7)]
    script += [saying(bench, "What is going on?", bash("true"), "ann"), "The goal is done, nearly."]
    status = bench.run([*script, bash("touch later"), finish()])

    asked = bench.prompts()[10]
    assert "Your record, after 10 steps" in asked and 'gave "linker: libgnu missing' in asked
    assert 'Files changed (1), latest first: "link.mk"' in asked
    assert [(n.name, n.text) for n in bench.news("answer")] == [
        ("ann", "The goal is done, nearly.")
    ]
    assert status.steps == 13 and (bench.folder / "later").exists()
    assert all("Carry" not in directive.text for directive in bench.chat.directives())


def test_a_question_that_the_model_ignores_is_answered_for_it(bench):
    script = [saying(bench, "What is going on?", bash("ls nowhere"), "ann"), *noise(5, 1)]
    bench.run([*script, finish()])
    (answer,) = bench.news("answer")
    assert answer.name == "ann" and "has not answered" in answer.text and "nowhere" in answer.text


def test_it_can_say_why_it_is_stuck_and_a_question_does_not_reopen_finished_work(bench):
    assert bench.run([finish("The disk is full.", stuck=True)]).state is Phase.STUCK
    bench.controls.say("why are you stuck?")
    assert bench.run(["No space.", finish()]).state is Phase.DONE
    assert "You halted, stuck: The disk is full." in bench.prompts()[0]

    bench.controls.say("What did you change?")
    assert bench.run([bash("ls"), "Nothing."]).state is Phase.DONE


@LAYOUTS
def test_a_failed_attempt_comes_back_when_its_file_does(new_bench, layout):
    bench = new_bench(layout=layout, budget=3000)
    attempt = bash("echo 'wombat.cfg: error: unknown key retries'; exit 1")
    bench.run([attempt, *noise(12), bash("touch wombat.cfg"), finish()])
    assert "unknown key retries" in bench.prompts()[-1]


# Pitfall 13: malformed calls.

WRITTEN = json.dumps({"name": "bash", "arguments": {"command": "echo x >> ran"}})


@pytest.mark.parametrize(
    "text",
    [WRITTEN, f"<tool_call>\n{WRITTEN}\n</tool_call>", f"Done soon.\n```json\n{WRITTEN}\n```"],
)
def test_a_whole_call_written_as_prose_is_run_once(bench, text):
    assert bench.run([text, finish()]).steps == 2
    assert (bench.folder / "ran").read_text() == "x\n"
    assert bench.chat.message(2).text == text
    assert bench.model.requests[1].messages[-1]["role"] == "tool"


BOTCHED = [
    f"The goal is done. <tool_call>{WRITTEN[:-5]}",
    "The goal is done:\n```bash\necho x >> ran\n```",
    'Done. bash(command="echo x >> ran")',
    {"content": "", "reasoning_content": f"<tool_call>{WRITTEN}</tool_call>"},
    cut_off({"role": "assistant", "content": f"The goal is done. {WRITTEN}"}),
    cut_off(bash("echo x >> ran")),
    raw_call('{"command": "echo x >> ran'),
    call("shell", command="echo x >> ran"),
    failure("llama.cpp", "Failed to parse tool call arguments as JSON", 500),
    failure("llama.cpp", "The model produced output that does not match the expected format", 500),
]


@pytest.mark.parametrize("reply", BOTCHED)
def test_a_botched_call_is_asked_for_again_a_few_times_and_never_runs(bench, reply):
    status = bench.run([reply, bash("true"), *[reply] * 50])

    assert (status.state, status.steps) == (Phase.STUCK, 2 + MOST_CORRECTIONS + 1)
    assert not (bench.folder / "ran").exists()
    for message in bench.model.requests[-1].messages:
        for made in message.get("tool_calls", ()):
            json.loads(made["function"]["arguments"])


def test_done_is_not_believed_beside_a_call_that_failed(bench):
    both = bash("false")
    both["tool_calls"] += finish()["tool_calls"]
    assert bench.run([both], steps=1).state is Phase.LIMITED


@pytest.mark.parametrize(
    ("text", "state", "steps"),
    [
        ("I will now look at the parser.", Phase.IDLE, MOST_NUDGES + 1),
        ("Once the task is done I'll say so.", Phase.IDLE, MOST_NUDGES + 1),
        ("The goal is done.", Phase.DONE, 1),
        ("DONE", Phase.DONE, 1),
        ("I am stuck: there is no compiler.", Phase.STUCK, 1),
    ],
)
def test_a_model_that_only_talks_comes_to_an_end(bench, text, state, steps):
    status = bench.run(itertools.repeat(text))
    assert (status.state, status.steps) == (state, steps) and text in status.reason
    assert all(replies.NUDGE in prompt for prompt in bench.prompts()[1:])


# Pitfall 20: repetition.


def test_repetition_is_warned_of_and_then_paused_even_across_runs(bench):
    again = (bash("echo took 0.$RANDOM s") for _ in itertools.count())
    bench.run(again, steps=4)
    assert ["Warning" in text for text in bench.results()] == [False, False, True, True]

    status = bench.run(again)
    assert (status.state, status.steps) == (Phase.REPEATING, 6) and "echo took" in status.reason
    assert "repetition" in bench.news("notice")[0].text
    assert bench.run(again).steps == 12


def test_going_round_a_cycle_is_repetition_and_testing_after_each_edit_is_not(bench):
    edits = ([bash(f"echo {n} > f"), bash("echo 1 failed; false")] for n in range(8))
    bench.run(itertools.chain(*edits), steps=16)
    assert not bench.news("notice")
    assert bench.run(bash(c) for c in itertools.cycle(["ls", "pwd", "id"])).state is Phase.REPEATING


def test_running_the_same_job_over_and_over_is_repetition(bench):
    jobs = ([bash("echo 1", background=True), call("wait", job=n)] for n in range(1, 9))
    assert bench.run(itertools.chain(*jobs), steps=16).state is Phase.REPEATING


def test_rereading_a_file_after_every_fold_is_repetition(bench):
    (bench.folder / "plan").write_text("Step one.")

    def script():
        while True:
            yield call("read", path="plan")
            folds = bench.chat.status().folds
            while bench.chat.status().folds == folds:
                yield from noise(1, 80)

    status = bench.run(script(), steps=100)
    assert status.state is Phase.REPEATING and "after each of 6 folds" in status.reason


def test_waiting_on_a_build_is_not_repetition(bench):
    build = bash("until [ -e go ]; do sleep 0.05; done", background=True)
    polls = [bash(command) for command in ["cat build.log", "sleep 0.01"] for _ in range(8)]
    assert bench.run([build, *polls, finish()]).state is Phase.DONE
    assert not bench.news("notice")


@pytest.mark.parametrize(
    "progress", ["The first task is done. Moving on to the parser.", "None of the work is done."]
)
def test_a_report_of_progress_is_not_completion(bench, progress):
    assert bench.run([progress, finish("All of it.")]).reason == "All of it." + UNCHECKED
