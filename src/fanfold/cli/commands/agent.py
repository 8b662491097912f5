from pathlib import Path
from typing import Any

import click

from fanfold.cli import agent_options
from fanfold.cli.options import Options, shared


@click.command("agent")
@click.argument("name")
@click.option("--goal", metavar="TEXT", help="What to achieve. A new one replaces the last.")
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="The working folder. [default: the one it last had, or else this one]",
)
@click.option(
    "--max-steps", type=click.IntRange(min=0), metavar="N", help="Model calls in this run."
)
@click.option("--max-minutes", type=click.FloatRange(min=0), metavar="N", help="Time for this run.")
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
def command(options: Options, name: str, **given: Any) -> None:
    """Work towards a goal unattended. The agent NAME is created or resumed.

    It exits with 0 when done, stopped or at a limit, and with 3 when stuck or repeating itself.
    """
    from fanfold.cli import agent_run

    agent_run.run(options, name, agent_options.Reach.take(given), agent_run.Run(**given))
