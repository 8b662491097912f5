from contextlib import ExitStack, suppress
from typing import Any

import click

from fanfold.cli.options import Options, shared


def _option(name: str, help: str, **details: Any) -> Any:
    variable = "FANFOLD_" + name.removeprefix("--").replace("-", "_").upper()
    return click.option(name, help=help, envvar=variable, show_default=True, **details)


@click.command("serve")
@_option("--host", "The address to listen on.", default="127.0.0.1", metavar="ADDRESS")
@_option("--port", "0 takes any free one.", default=8000, type=click.IntRange(0, 65535))
@_option("--allow-host", "A public name of this server.", multiple=True, metavar="NAME")
@_option("--trust-proxy", "Believe this proxy's X-Forwarded-For.", metavar="ADDRESS")
@_option("--token", "The operator's token. [default: made up, once the server is exposed]")
@shared("window", "model")
def command(
    options: Options,
    host: str,
    port: int,
    allow_host: tuple[str, ...],
    trust_proxy: str | None,
    token: str | None,
) -> None:
    """Open a chat room beside the model's live context window."""
    from fanfold.cli import loading, opening, talking, terminal
    from fanfold.proxy import Proxy, mount
    from fanfold.web import server
    from fanfold.web.app import create_app
    from fanfold.web.guard import Access
    from fanfold.window.library import Store

    access = Access.of(host, allow_host, token)
    with ExitStack() as stack:
        listener = stack.enter_context(server.listen(host, port))
        report = talking.Waiting().report
        model = None if options.model == "none" else loading.main_model(options, stack, report)
        store = stack.enter_context(Store(opening.location(options)))
        proxy = model and Proxy(
            store,
            model,
            budget=options.budget,
            layout=options.layout,
            summariser=loading.summariser(model, options, stack, report),
            daily_cap=loading.daily_cap(options),
            token=access.token,
        )
        app = create_app(access, mounts=[mount(proxy)])

        terminal.say(f"Serving {store!r} with {model.name if model else 'no model'}")
        terminal.write(f"The room is open at {server.url_of(listener)}\n")
        terminal.write(f"Point any OpenAI client at {server.url_of(listener)}/v1\n")
        if access.token and not token:
            terminal.write(f"The operator's token is {access.token}\n")
        with suppress(KeyboardInterrupt):
            server.server_for(app, trust_proxy).run([listener])
