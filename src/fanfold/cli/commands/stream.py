"""Reducing a long input."""

from pathlib import Path
from typing import Any

import click

from fanfold.cli.completion import NAME
from fanfold.cli.options import ENCODING, Options, shared


@click.command("stream")
@click.argument("name", type=NAME)
@click.argument("file", required=False)
@click.option("--task", default="", help="What to keep track of, in words.")
@click.option("--script", type=Path, metavar="FILE", help="Your own update(state, row), in Python.")
@click.option(
    "--example",
    "examples",
    nargs=2,
    multiple=True,
    metavar="LINES JSON",
    help="Lines, and the state that they must give. Can be repeated.",
)
@click.option("--ask", "questions", multiple=True, help="A question for the end. Can be repeated.")
@click.option("--follow", is_flag=True, help="Wait for more lines, until Ctrl-C.")
@click.option(
    "--command", "is_command", is_flag=True, help="FILE is a command that prints the next batch."
)
@click.option("--append", is_flag=True, help="FILE is a different file, to count on top.")
@ENCODING
@click.option(
    "--kind",
    metavar="FIELD",
    help="The field that says what a line does: a name, a number or none. [default: detected]",
)
@click.option(
    "--header/--no-header",
    default=None,
    help="Whether a table's first line names its columns. [default: detected]",
)
@click.option(
    "--choose",
    type=click.IntRange(min=1),
    metavar="N",
    help="Accept this one of the results that the last run offered.",
)
@click.option(
    "--prose/--no-prose", default=None, help="Have the model read every line. [default: detected]"
)
@click.option(
    "--repairs",
    type=click.IntRange(min=0),
    default=3,
    show_default=True,
    metavar="N",
    help="Second tries that the model gets for drafts that fail.",
)
@click.option("--rewrite", is_flag=True, help="Have the model replace the stream's script.")
@click.option(
    "--time-limit",
    type=click.IntRange(1, 86400),
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="Timeout for a script, per line.",
)
@click.option(
    "--memory-limit",
    type=click.IntRange(64, 1 << 20),
    default=1024,
    show_default=True,
    metavar="MB",
    help="Memory limit for a script.",
)
@click.option("--yes", is_flag=True, help="Run the model's script even where there is no sandbox.")
@click.option("--json", "as_json", is_flag=True, help="Print the state and the report as JSON.")
@shared("window", "model")
def stream_command(options: Options, **given: Any) -> None:
    """Reduce a long input to a state, and print it. Resumes by name.

    A FILE of - is standard input. With no FILE, it works on what is already logged. Exits with
    3 if you must choose among several results.
    """
    from fanfold.cli import stream_run

    stream_run.run(options, stream_run.Given(**given))
