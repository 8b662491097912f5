"""Shell completion of conversation names."""

import click
from click.shell_completion import CompletionItem

from fanfold.cli.options import Options
from fanfold.errors import FanfoldError


class _Name(click.types.StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        from fanfold.cli import opening
        from fanfold.store import Database

        try:
            database = Database(opening.location(Options(ctx.params.get("db"))), read_only=True)
            try:
                names = database.names().values()
            finally:
                database.close()
        except FanfoldError:  # An error would land in the middle of the line being typed.
            return []
        return [CompletionItem(name) for name in names if name.startswith(incomplete)]


NAME = _Name()
"""The type of a parameter that names a conversation."""
