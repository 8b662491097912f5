"""From options to a running server. Whatever can be wrong with them is found before it starts."""

import gc
import logging
import signal
from contextlib import ExitStack, suppress

from fanfold.cli import opening, talking, terminal
from fanfold.cli.options import Options
from fanfold.errors import InvalidInput
from fanfold.library import Store
from fanfold.limits import RoomLimits
from fanfold.models import Model, Progress
from fanfold.models.base import Report
from fanfold.proxy import Proxy, mount
from fanfold.room import LOBBY, Attention, Host, Voice, check_name, check_public
from fanfold.room.judges import Judge
from fanfold.room.judges.builtin import BuiltinJudge
from fanfold.room.judges.chat import ChatJudge
from fanfold.web import Access, create_app, monitoring, server


def serve(
    options: Options,
    limits: RoomLimits,
    *,
    host: str,
    port: int,
    allow_host: tuple[str, ...],
    trust_proxy: str | None,
    token: str | None,
    room: tuple[str, ...],
    publish: tuple[str, ...],
    bot_name: str,
    judge: str,
    judge_url: str | None,
    log_format: str,
    max_request_mb: int,
) -> None:
    logging.basicConfig(format="%(message)s")
    if as_json := log_format == "json":
        monitoring.as_json()
    room = tuple(dict.fromkeys((*room, *publish)))
    for name in (*room, bot_name):
        check_name(name)
    voice, waiting = Voice(bot_name, daily_cap=opening.daily_cap(options)), talking.Waiting()

    show = monitoring.progress if as_json else waiting.report

    def report(progress: Progress) -> None:
        voice.report(progress)
        if progress.done is None:
            waiting.stop()
        show(progress)

    with ExitStack() as stack:
        stack.callback(waiting.stop)
        listener = stack.enter_context(server.listen(host, port))
        if options.model != "none":
            loaded = ExitStack()
            # The proxy's clients may bring keys of their own.
            voice.model = opening.main_model(options, loaded, report, key_required=False)
            # Closing it in the middle of a download would wait for the download.
            stack.callback(lambda: loaded.close() if voice.profile else None)
        voice.summariser = opening.summariser(voice.model, options, stack, show)
        chosen = _judge(judge, judge_url, voice.model, options, stack, show)
        store = stack.enter_context(Store(opening.location(options)))
        if as_json:
            store.database.observers.append(monitoring.record)
        access = Access.of(store.database, host, allow_host, token)
        for name in (LOBBY, *room):
            check_public(store, name, publish)
        for name in (LOBBY, *room):
            store.conversation(
                name,
                budget=options.budget,
                system=options.system,
                layout=options.layout,
                semantic=options.semantic,
            )
        rooms = stack.enter_context(Host(store, Attention(chosen, voice, limits), room))
        proxy = None
        if voice.model:
            proxy = Proxy(
                store,
                voice.model,
                budget=options.budget,
                layout=options.layout,
                keep=options.keep or None,
                summariser=voice.summariser,
                daily_cap=voice.daily_cap,
                token=access.token,
                most_request_bytes=max_request_mb * 10**6,
            )
        app = create_app(rooms, access, mounts=[mount(proxy)])

        terminal.write(f"The room is open at {server.url_of(listener)}\n")
        if proxy:
            terminal.write(f"Point any OpenAI client at {server.url_of(listener)}/v1\n")
        query = "" if token else f"?token={access.token}"
        terminal.write(
            f"Your conversations are at {server.url_of(listener)}/conversations{query}\n"
        )
        gc.freeze()  # Or each full collection walks every library, and every stream waits.
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # Either way, tidy up.
        with suppress(KeyboardInterrupt):
            server.server_for(app, trust_proxy).run([listener])


def _judge(
    spec: str,
    url: str | None,
    model: Model | None,
    options: Options,
    stack: ExitStack,
    report: Report,
) -> Judge | None:
    match spec.split(":", 1):
        case ["none"]:
            return None
        case ["builtin"]:
            return BuiltinJudge()
        case ["jev", *version]:
            from fanfold.room.judges.jev import JevJudge

            jev = JevJudge("".join(version), url)
            stack.callback(jev.close)
            return jev
        case ["model"] if model:
            return ChatJudge(model)
        case [_, _]:
            return ChatJudge(opening.side_model(spec, url, model, options, stack, report))
    raise InvalidInput(
        f"--judge {spec} cannot be used: give builtin, jev, jev:MODEL, none, a model such as "
        "ollama:NAME, or `model` together with a --model"
    )
