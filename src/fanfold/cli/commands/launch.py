"""Run a client through the proxy."""

import sys

import click

from fanfold.cli.options import Options, shared


class _Launch(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            option = error.option_name
            raise click.UsageError(
                f"No such option: {option}. If it is the client's, put it after --, "
                f"as in: fanfold launch CLIENT -- {option}",
                ctx,
            ) from None


@click.command("launch", cls=_Launch)
@click.argument("client")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[-- ARGS]...")
@click.option(
    "--conversation",
    metavar="ID",
    help="The conversation id to give every request. [default: the client's own]",
)
@click.option("--lean", is_flag=True, help="Turn off some of the client's features, for more room.")
@click.option(
    "--project-memory",
    is_flag=True,
    help="Bring in directives, the last report and recall from earlier launches in this folder.",
)
@click.option("--force", is_flag=True, help="Leave the client running if its prompt is too large.")
@shared("window", "model")
def launch_command(
    options: Options,
    client: str,
    arguments: tuple[str, ...],
    conversation: str | None,
    **flags: bool,
) -> None:
    """Run a coding client with a context that never fills up.

    CLIENT is claude, codex, opencode, pi, aider, or any command that reads the OPENAI_* or
    ANTHROPIC_* variables. Everything after -- goes to the client. Its settings files are left as
    they are.

    \b
    fanfold launch claude --model ollama:qwen3
    fanfold launch codex --model llamacpp:any -- exec "fix the tests"
    """
    from fanfold.cli import launch_run

    sys.exit(launch_run.launch(options, [client, *arguments], conversation, **flags))
