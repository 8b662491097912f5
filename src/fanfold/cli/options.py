"""The options that commands share. A flag outranks a variable, which outranks the settings file."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import click

from fanfold import limits
from fanfold.errors import InvalidInput

_POSITIVE = click.IntRange(min=1)
_FRACTION = click.FloatRange(min=0)

ENCODING = click.option(
    "--encoding", metavar="NAME", help="Text encoding of the input. [default: UTF-8, -16 or -32]"
)
Group = Literal["store", "window", "model"]


def _option(group: Group, help: str, **details: Any) -> Any:
    return field(default=None, metadata={"group": group, "details": {"help": help, **details}})


@dataclass(frozen=True)
class Options:
    db: str | None = _option(
        "store", "A file or a postgresql:// URL. [default: in your data folder]", metavar="STORE"
    )
    budget: int | None = _option("window", "Maximum prompt size.", type=_POSITIVE, metavar="TOKENS")
    layout: Literal["steady", "fill"] | None = _option(
        "window",
        "steady keeps the server's cache warm; fill packs each prompt with recall.",
        type=click.Choice(["steady", "fill"]),
    )
    keep: tuple[str, ...] = _option(
        "window",
        "A tool or file that never folds, as a shell pattern. Can be repeated.",
        multiple=True,
        metavar="NAME",
    )
    system: str | None = _option("window", "The system prompt.")
    semantic: bool | None = _option(
        "window", "Recall with a stronger, slower embedding model (23 MB).", is_flag=True
    )
    model: str | None = _option(
        "model",
        "local:REPO_OR_FILE, ollama:NAME, llamacpp:NAME, openai:NAME, openrouter:NAME, "
        "anthropic:NAME or none. [default: the embedded model]",
        metavar="SPEC",
    )
    base_url: str | None = _option("model", "The model's server, ending in /v1.", metavar="URL")
    formats: str | None = _option(
        "model",
        "The server's wire formats, from openai, responses and anthropic, with commas between. "
        "[default: ask the server]",
        metavar="LIST",
    )
    summariser: str | None = _option("model", "A model to write summaries.", metavar="SPEC")
    summariser_url: str | None = _option(
        "model",
        "The summariser's server. [default: --base-url, if of the same kind]",
        metavar="URL",
    )
    daily_cap: float | None = _option(
        "model", "Spending limit per day. [default: 5]", type=_FRACTION, metavar="DOLLARS"
    )
    price: tuple[float, float] | None = _option(
        "model",
        "Dollars per million input and output tokens. [default: as listed]",
        type=_FRACTION,
        nargs=2,
        metavar="IN OUT",
    )
    reply_tokens: int | None = _option(
        "model", "Maximum reply length.", type=_POSITIVE, metavar="N"
    )
    thinking: bool | None = _option("model", "Let the model think before it answers.", is_flag=True)
    temperature: float | None = _option(
        "model", "Sampling temperature.", type=_FRACTION, metavar="X"
    )
    top_p: float | None = _option(
        "model", "Nucleus sampling threshold.", type=_FRACTION, metavar="X"
    )
    seed: int | None = _option("model", "Sampling seed.", type=int, metavar="N")
    context_size: int | None = _option(
        "model",
        "The context window to load in Ollama or the embedded model. Elsewhere, an upper limit.",
        type=_POSITIVE,
        metavar="N",
    )
    threads: int | None = _option(
        "model", "CPU threads for the embedded model.", type=_POSITIVE, metavar="N"
    )
    gpu_layers: int | None = _option(
        "model", "Layers of the embedded model to put on the GPU.", type=int, metavar="N"
    )
    keep_recall: bool | None = _option(
        "model", "Leave recall in the prompt until the next fold.", is_flag=True
    )
    fold_ahead: bool | None = _option(
        "model", "Have a free local server read ahead between turns. [default: on]", is_flag=True
    )
    patience: float | None = _option(
        "model", "Read timeout for the model. [default: 3600]", type=float, metavar="SECONDS"
    )


def shared(*groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command every shared option as one first argument. Its help lists these groups.

    It accepts the others too, so that a script can pass one set of flags to every command.
    """

    def decorate(run: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(run)
        def command(**values: Any) -> None:
            run(Options(**{f.name: values.pop(f.name) for f in fields(Options)}), **values)

        decorated: Callable[..., None] = click.option(
            "--config",
            envvar="FANFOLD_CONFIG",
            metavar="FILE",
            is_eager=True,
            expose_value=False,
            callback=_read_settings,
            help="A TOML file of these options. [default: in your settings folder]",
        )(command)
        for option in reversed(fields(Options)):
            name, details = option.name.replace("_", "-"), option.metadata["details"]
            decorated = click.option(
                f"--{name}/--no-{name}" if details.get("is_flag") else f"--{name}",
                default=None,
                envvar=f"FANFOLD_{option.name.upper()}",
                hidden=option.metadata["group"] not in ("store", *groups),
                **details,
            )(decorated)
        return decorated

    return decorate


def _read_settings(context: click.Context, parameter: click.Parameter, given: str | None) -> None:
    import tomllib

    import platformdirs

    from fanfold.text.encoding import decode

    # Never from the current folder, where a stranger's file could name a server for your keys.
    path = (
        Path(given).expanduser()
        if given
        else platformdirs.user_config_path("fanfold") / "config.toml"
    )
    if not given and not path.exists():
        return
    try:
        with path.open("rb") as file:
            if len(raw := file.read(limits.SETTINGS + 1)) > limits.SETTINGS:
                raise click.ClickException(f"{path}: settings may have {limits.SETTINGS:,} bytes")
        text = decode(raw, str(path), option=False)
        settings = tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise click.ClickException(f"cannot read {path}: {error.strerror}") from None
    except InvalidInput:
        raise
    except RecursionError:
        raise click.ClickException(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise click.ClickException(f"{path} is not valid TOML: {error}") from None

    options = {_key(o): o for o in context.command.params if isinstance(o, click.Option)}
    known = [option.name for option in fields(Options)]
    root = context.find_root().command
    for command in root.commands if isinstance(root, click.Group) else ():
        # Each has a table, for the options that only it has.
        if isinstance(settings.get(command), dict):
            own = settings.pop(command)
            if context.command.name == command:
                settings |= own
                known = [name for name in options if name != "config"]
    context.default_map = {}
    for key, value in settings.items():
        if (name := key.replace("-", "_")) not in known:
            raise click.ClickException(f"{path}: {key!r} is not one of {', '.join(known)}")
        option = options[name]
        if option.multiple or option.nargs > 1:
            context.default_map[option.name] = value if isinstance(value, list) else [value]
            continue
        try:
            if isinstance(value, list | dict) or (isinstance(value, float) and math.isnan(value)):
                raise click.BadParameter("it must be one plain value")
            context.default_map[option.name] = option.type.convert(str(value), None, context)
        except click.BadParameter as error:
            raise click.ClickException(f"{path}: {key}: {error.message}") from None


def _key(option: click.Option) -> str:
    return option.opts[0].lstrip("-").replace("-", "_")
