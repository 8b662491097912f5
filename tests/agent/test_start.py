"""A program starts the same agent as the command line does."""

import pytest

import fanfold
from fanfold.agent import AgentConfig, Phase, open_agent
from fanfold.models import ScriptedModel
from support.agents import bash, finish, sent


def test_it_works_and_resumes_with_what_it_remembered(tmp_path):
    config = AgentConfig("a", "Make a file.", check="test -f made", folder=tmp_path / "w", yes=True)
    with fanfold.open(tmp_path / "a.db") as store:
        first = ScriptedModel([bash("ls")])
        with open_agent(store, first, AgentConfig(**vars(config) | {"max_steps": 1})) as agent:
            assert agent.run().state is Phase.LIMITED
        second = ScriptedModel([finish(), bash("touch made"), finish()])
        with open_agent(store, second, AgentConfig("a", yes=True)) as agent:
            assert (agent.run().state, agent.folder) == (Phase.DONE, tmp_path / "w")
    assert len(second.requests) == 3
    assert "Make a file." in sent(second.requests[0])


def test_a_name_with_no_goal_leaves_nothing_behind(tmp_path):
    with fanfold.open(tmp_path / "a.db") as store:
        with pytest.raises(fanfold.NotFound), open_agent(store, ScriptedModel(), AgentConfig("a")):
            pass
        assert store.conversations() == []
