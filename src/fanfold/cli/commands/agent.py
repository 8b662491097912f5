"""Running an agent, seeing what it has done, and undoing that."""

from pathlib import Path
from typing import Any

import click

from fanfold.cli import agent_options
from fanfold.cli.completion import NAME
from fanfold.cli.options import Options, shared


@click.command("agent")
@click.argument("name", type=NAME)
@click.option("--goal", metavar="TEXT", help="What to achieve. A new one replaces the last.")
@click.option(
    "--check", metavar="COMMAND", help="The goal is met only if this exits with 0. Remembered."
)
@click.option(
    "--score", metavar="COMMAND", help="Prints a number that rates each change. Remembered."
)
@click.option(
    "--minimize/--maximize", default=None, help="Which way the score should go. [default: up]"
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The working folder. [default: the one it last had, or else this one]",
)
@click.option(
    "--max-steps", type=click.IntRange(min=0), metavar="N", help="Most model calls in this run."
)
@click.option(
    "--max-minutes", type=click.FloatRange(min=0), metavar="N", help="Time limit for this run."
)
@click.option("--yes", is_flag=True, help="Run commands without asking, even with no sandbox.")
@click.option(
    "--wait/--no-wait",
    default=None,
    help="When it halts, wait for a person. [default: if it has a terminal or IRC]",
)
@click.option("--stream", metavar="FILE", help="A long input to work through; - is standard input.")
@click.option("--stream-command", metavar="COMMAND", help="Or one that prints the next batch.")
@click.option("--follow", is_flag=True, help="Wait for more of the stream.")
@agent_options.options
@shared("window", "model")
def agent_command(options: Options, name: str, **given: Any) -> None:
    """Work towards a goal unattended. The agent NAME is created or resumed.

    Exit status: 0 done, 1 failed, 3 stuck or repeating, 4 at a limit, 5 idle, 6 stopped.
    """
    from fanfold.cli import agent_run

    agent_run.run(options, name, agent_options.Permissions.take(given), given)


@click.command("status")
@click.argument("name", type=NAME)
@click.option("--json", "as_json", is_flag=True, help="Print one object, with the history.")
@shared()
def status_command(options: Options, name: str, as_json: bool) -> None:
    """Show whether an agent is running, and where its work stands."""
    from fanfold.cli import agent_console, opening

    with opening.existing(options, name) as chat:
        agent_console.show_overview(agent_console.agent_in(chat).overview(), as_json=as_json)


@click.command("log")
@click.argument("name", type=NAME)
@click.option("--follow", "-f", is_flag=True, help="Go on until the agent's process ends.")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the last N steps.")
@click.option("--full", is_flag=True, help="Show calls and results whole.")
@shared()
def log_command(options: Options, name: str, follow: bool, last: int | None, full: bool) -> None:
    """Show an agent's steps: each call, and how it ended."""
    from fanfold.cli import agent_console, opening

    with opening.existing(options, name) as chat:
        agent_console.show_log(agent_console.agent_in(chat), last, follow=follow, full=full)


@click.command("changes")
@click.argument("name", type=NAME)
@click.option("--since", metavar="STEP", help="Only what changed after this step.")
@click.option("--diff", is_flag=True, help="Show the net change as a unified diff.")
@click.option("--json", "as_json", is_flag=True, help="Print a list of objects.")
@shared()
def changes_command(
    options: Options, name: str, since: str | None, diff: bool, as_json: bool
) -> None:
    """List what each of an agent's steps changed in its folder."""
    from contextlib import closing

    from fanfold.agent import checkpoints_of
    from fanfold.cli import display, opening
    from fanfold.sandbox import Point

    if diff and as_json:
        raise click.UsageError("--diff and --json cannot be used together")
    point = None if since is None else Point.parse(since)
    with opening.existing(options, name) as chat, closing(checkpoints_of(chat)) as checkpoints:
        if diff:
            display.show_diff(checkpoints, point or Point(0))
        else:
            display.show_history(checkpoints.history(point), as_json=as_json)


@click.command("undo")
@click.argument("name", type=NAME)
@click.option("--to", metavar="STEP", required=True, help="0 is the start; best is the best score.")
@shared()
def undo_command(options: Options, name: str, to: str) -> None:
    """Put an agent's folder back as it was after a step. This too can be undone."""
    from fanfold.agent import undo
    from fanfold.cli import display, opening
    from fanfold.sandbox import Point

    with opening.existing(options, name) as chat:
        point = undo.best_checkpoint(chat) if to == "best" else Point.parse(to)
        display.show_undone(undo.undo(chat, point))
