"""From an agent's options to its sandbox and its IRC channel."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from fanfold.agent import undoing
from fanfold.agent.controls import Controls
from fanfold.agent.irc.settings import Settings
from fanfold.agent.sandbox import Sandbox, why_unconfined
from fanfold.cli.agent_options import Reach
from fanfold.cli.terminal import warn
from fanfold.errors import FanfoldError, InvalidInput
from fanfold.store import copies
from fanfold.window.conversation import Conversation, keeper_of


def to_hide(reach: Reach, folder: Path) -> str | None:
    """The paths, one to a line. A relative one may mean the agent's folder or the current one."""
    found = []
    for path in reach.hide:
        meant = [p for base in (folder, Path()) if (p := base / path.expanduser()).exists()]
        if not meant:  # A mistyped one would leave a secret in sight.
            raise InvalidInput(f"cannot hide {path}: it does not exist")
        found += [str(path.resolve()) for path in meant]
    return "\n".join(dict.fromkeys(found)) or None


def sandbox(chat: Conversation, folder: Path, reach: Reach) -> Sandbox:
    if reach.checkpoints:
        with suppress(OSError):  # It must exist to be covered. Checkpoints report any failure.
            kept = copies.folder_for(keeper_of(chat).database.location)
            kept.mkdir(mode=0o700, parents=True, exist_ok=True)
    ours = [platformdirs.user_config_path("fanfold"), platformdirs.user_data_path("fanfold")]
    made = Sandbox(
        folder,
        network=reach.network,
        read_only=reach.mount,
        hidden=[*undoing.private_paths(chat), *(path for path in ours if path.resolve() != folder)],
        variables=reach.pass_env,
        confine=reach.sandbox,
    )
    if not made.confined:
        why = why_unconfined() if reach.sandbox else "it is turned off"
        exposed = " They can read what --hide hides from the file tools." * bool(reach.hide)
        warn(f"Commands run without a sandbox: {why}.{exposed}")
    return made


def irc_settings(reach: Reach) -> Settings | None:
    if not reach.irc:
        return None
    return replace(
        Settings.at(reach.irc),
        nick=reach.irc_nick,
        owners=reach.irc_owner,
        bots=reach.irc_bot,
        account=reach.irc_account or "",
        password=os.environ.get("FANFOLD_IRC_PASSWORD", ""),
    )


def bridge(
    settings: Settings | None, controls: Controls, gone: Callable[[], None]
) -> AbstractContextManager[object]:
    if not settings:
        return nullcontext()
    try:
        from fanfold.agent.irc.bridge import Bridge
    except ImportError:
        raise FanfoldError(
            "IRC needs the `irc` extra: pip install '.[irc]' in fanfold's folder"
        ) from None
    return Bridge(settings, controls, gone)
