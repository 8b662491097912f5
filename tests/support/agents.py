"""Agents to test with: a scripted model, and real tools in a real folder."""

import itertools
import json
import threading
from contextlib import closing, contextmanager

from fanfold.agent import Checkpointer, toolset
from fanfold.agent.controls import NEWS, Controls, news
from fanfold.agent.driver import Driver
from fanfold.agent.loop import Agent, RunLimits
from fanfold.agent.tools.shell import Shell
from fanfold.models import ScriptedModel
from fanfold.sandbox.confinement import Sandbox
from support.servers import until

GOAL = "Make the zebra parser accept  tabs.\nKeep `--strict` as it is."
UNCHECKED = "\nNothing checked this: the goal has no --check."
_ids = itertools.count()


def call(name, text=None, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    made = {"id": f"c{next(_ids)}", "type": "function", "function": function}
    return {"role": "assistant", "content": text, "tool_calls": [made]}


def bash(command, **arguments):
    return call("bash", command=command, **arguments)


def finish(report="It works.", **arguments):
    return call("finish", report=report, **arguments)


def noise(count, words=150):
    """Steps that all differ, and fill a window."""
    return [
        bash(f"seq -s ' ' {next(_ids) * 1000} 99999999 | head -c {words * 7}") for _ in range(count)
    ]


def sent(request):
    """All the text in a request to a scripted model or a fake server."""
    messages = request["messages"] if isinstance(request, dict) else request.messages
    calls = (c["function"]["arguments"] for m in messages for c in m.get("tool_calls", ()))
    return "\n".join([*(message["content"] or "" for message in messages), *calls])


class Bench:
    """One agent, which can be run any number of times."""

    def __init__(self, store, folder, goal=GOAL, **settings):
        self.chat = store.conversation("worker", **{"budget": 2000} | settings)
        self.folder, self.checkpoints = folder, False
        self.controls = Controls(self.chat)
        self.controls.set_goal(goal)

    def run(self, script, *, attended=False, asks=False, summariser=None, model=None, **limits):
        """A step of the script may be a function, which is called when its turn comes."""
        steps = iter(script)

        def answer(request):
            step = next(steps)
            return step(request) if callable(step) else step

        self.model = ScriptedModel(answer, window=64_000, **model or {})
        with (
            Driver.of(self.chat, attended=attended) as driver,
            Sandbox(self.folder, confine=False) as sandbox,
            closing(
                Shell(sandbox, driver.approve if asks else None, interrupted=driver.must_end)
            ) as shell,
        ):
            recorder = Checkpointer(self.chat, sandbox, driver.notify)
            if self.checkpoints:
                driver.remembered("folder", str(self.folder))

            def equip(budget):
                return toolset.equip(driver, shell, "", budget, self.checkpoints and recorder)

            with closing(recorder):
                return Agent(driver, self.model, equip, RunLimits(**limits), summariser).run()

    @contextmanager
    def running(self, script, **options):
        """In the background, until the block ends."""
        head = self.controls.head()
        thread = threading.Thread(target=self.run, args=[script], kwargs=options, daemon=True)
        thread.start()
        until(lambda: self.controls.status().seq > head)
        try:
            yield thread
        finally:
            self.controls.stop()
            thread.join(60)
        assert not thread.is_alive()

    def reaches(self, state, after=0):
        def reached():
            status = self.controls.status()
            return status.state is state and status.seq > after and status

        return until(reached)

    def news(self, *kinds):
        with self.chat.log() as log:
            return news(log, kinds or NEWS, 0, log.head)

    def results(self):
        return [message.text for message in self.chat if message.role == "tool"]

    def prompts(self):
        return [sent(request) for request in self.model.requests]
