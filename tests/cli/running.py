"""Running commands in this process."""

import json

from click.testing import CliRunner

from fanfold.cli import main
from support.talk import chatter, user

SAID = [
    user("I went to pottery yesterday.", name="Ann", at="2023-05-01T10:00:00+00:00"),
    *chatter(120),
]


def run(*arguments, stdin=None, code=0):
    outcome = CliRunner().invoke(main, [*map(str, arguments)], stdin, catch_exceptions=False)
    assert outcome.exit_code == code, outcome.output
    return outcome


def run_json(*arguments):
    return json.loads(run(*arguments, "--json").stdout)
