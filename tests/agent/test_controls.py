"""People and a running agent. Pitfall 21: the brakes."""

import threading

import pytest

import fanfold
from fanfold.agent.controls import Phase
from fanfold.agent.driver import Driver
from fanfold.models import ScriptedModel
from support.agents import Bench, bash, finish, noise
from support.servers import until
from support.talk import chatter


class Silence:
    """A model call that does not end until the test does."""

    def __init__(self):
        self.began, self.over = threading.Event(), threading.Event()

    def __call__(self, request):
        self.began.set()
        self.over.wait(120)
        return bash("touch late")


@pytest.fixture
def silence():
    silence = Silence()
    yield silence
    silence.over.set()


def test_pause_abandons_a_model_call_and_resume_hears_what_was_said(store, tmp_path, silence):
    bench = Bench(store, tmp_path)
    with bench.running([silence, "Nothing much.", finish()]) as thread:
        assert silence.began.wait(60)
        bench.controls.pause()
        assert bench.reaches(Phase.PAUSED).running
        silence.over.set()
        bench.controls.say("What is going on?", "ann")
        assert (bench.controls.status().unheard, len(bench.model.requests)) == (1, 1)
        bench.controls.resume()
        thread.join(60)

    status = bench.controls.status()
    assert (status.state, status.running, status.unheard) == (Phase.DONE, False, 0)
    assert "ann: What is going on?" in bench.prompts()[1] and not (tmp_path / "late").exists()


def test_stop_kills_a_command_and_does_not_outlive_the_run(bench):
    with bench.running([bash("touch began; sleep 600")]):
        until((bench.folder / "began").exists)
    assert bench.controls.status().state is Phase.STOPPED
    assert "killed" in bench.results()[0]
    assert bench.run([finish()]).state is Phase.DONE


def test_stop_acts_in_the_middle_of_a_fold_and_what_was_typed_is_kept(bench, silence):
    bench.chat.extend(chatter(300))  # A summariser writes for talk, and not for tool work.
    with bench.running(noise(30), summariser=ScriptedModel(silence)):
        assert silence.began.wait(60)
        bench.controls.say("Use the okapi branch.")
    assert not silence.over.is_set()
    bench.run([finish()])
    assert "Use the okapi branch." in bench.prompts()[0]


def test_the_spending_cap_halts_it_before_the_call_and_nothing_is_retried(bench):
    priced = {"price_per_token": 0.001, "reply_tokens": 100}
    status = bench.run(noise(30, 1), model=priced, daily_cap=5)
    assert status.state is Phase.LIMITED and "daily cap" in status.reason
    assert 0 < len(bench.model.requests) == status.steps < 5


def test_with_a_person_there_it_waits_at_each_halt(bench):
    script = [*noise(3, 1), finish("No key.", stuck=True), finish(), "You are welcome."]
    with bench.running(script, attended=True, steps=3):
        halted = bench.reaches(Phase.LIMITED)
        bench.controls.resume()
        halted = bench.reaches(Phase.STUCK, halted.seq)
        bench.controls.say("The key is in the drawer.")
        halted = bench.reaches(Phase.DONE, halted.seq)
        bench.controls.say("thanks")
        assert bench.reaches(Phase.DONE, halted.seq).running
    assert [news.text for news in bench.news("answer")] == ["You are welcome."]
    assert bench.controls.status().state is Phase.DONE


def test_without_a_sandbox_each_command_needs_its_own_approval(bench):
    script = [bash("touch refused"), bash("touch allowed"), finish()]
    with bench.running(script, attended=True, asks=True):
        first = bench.reaches(Phase.ASKING)
        bench.controls.approve(first.seq, False)
        second = bench.reaches(Phase.ASKING, first.seq)
        with pytest.raises(fanfold.Refused):
            bench.controls.approve(first.seq, True)
        assert second.reason == "touch allowed"
        bench.controls.approve(second.seq, True)
        bench.reaches(Phase.DONE)
    assert [path.name for path in bench.folder.iterdir()] == ["allowed"]


def test_with_nobody_to_ask_no_command_runs(bench):
    status = bench.run([bash("touch ran")], asks=True)
    assert status.state is Phase.FAILED and "--yes" in status.reason
    assert not (bench.folder / "ran").exists()


def test_a_follower_hears_everything_in_order(bench):
    bench.controls.say("Anything yet?", "ann")
    bench.run(["Not yet.", bash("echo hi"), finish()])
    over = threading.Event()
    over.set()
    heard = list(bench.controls.follow(0, over))
    kinds = "said status step answer step attempt step attempt status"
    assert [news.kind for news in heard] == kinds.split()
    assert heard[5].text == "hi\n"


def test_one_driver_at_a_time_and_one_that_lost_its_lock_cannot_write(store):
    chat = store.conversation("worker")
    with Driver.of(chat) as first, Driver.of(store.conversation("other")):
        with pytest.raises(fanfold.Refused, match="already running"), Driver.of(chat):
            pass
        Driver(chat, attended=False)
        with pytest.raises(fanfold.Refused, match="already running"):
            first.notify("hello")
    with Driver.of(chat) as second:
        second.notify("hello")
