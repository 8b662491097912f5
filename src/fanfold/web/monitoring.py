"""Health, metrics and the JSON log. No route here waits for the store.

Counts are this process's own. Neither their labels nor the log hold anyone's text or key.
"""

import json
import logging
import time
import traceback
from datetime import UTC, datetime
from typing import Any

import prometheus_client as prometheus
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fanfold.errors import ModelError, Refused, StoreError
from fanfold.models import Progress
from fanfold.room import Host
from fanfold.store import Database, Signal
from fanfold.web.responses import JsonResponse

_CALL_SECONDS = (0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
_log = logging.getLogger("fanfold")


class Metrics:
    def __init__(self) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "fanfold", "registry": self.registry}

        def counter(name: str, help: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(name, help, labels, **own)

        self._turns = counter("turns", "Calls to a chat model.", "purpose", "outcome")
        self._commits = counter("commits", "Commits.", "action")
        self._refusals = counter("refusals", "Refusals.", "rule")
        self._sums = {
            ("commit", "messages"): counter("messages", "Messages logged."),
            ("commit", "folds"): counter("folds", "Summaries made."),
            ("call", "prompt_tokens"): counter("prompt_tokens", "Prompt tokens, as reported."),
            ("call", "cached_tokens"): counter("cached_tokens", "Of those, read from a cache."),
            ("call", "reply_tokens"): counter("reply_tokens", "Reply tokens, as reported."),
            ("spend", "dollars"): counter("spent_dollars", "US dollars settled."),
        }
        self._store_errors = counter("store_errors", "Uses of the store that failed.")
        self._turn_seconds = prometheus.Histogram(
            "turn_seconds", "The length of a call to a chat model.", buckets=_CALL_SECONDS, **own
        )
        self._request_seconds = prometheus.Histogram(
            "request_seconds", "Time to the status line.", ("method", "route", "status"), **own
        )

    def count(self, signal: Signal) -> None:
        for (event, field), total in self._sums.items():
            amount = signal.get(field) if signal["event"] == event else None
            if isinstance(amount, int | float) and amount > 0:
                total.inc(amount)
        match signal:
            case {"event": "call", "seconds": float(seconds)}:
                self._turns.labels(signal["purpose"], signal["outcome"]).inc()
                self._turn_seconds.observe(seconds)
            case {"event": "request", "seconds": float(seconds)}:
                labels = (signal[name] for name in ("method", "route", "status"))
                self._request_seconds.labels(*labels).observe(seconds)
            case {"event": "commit"}:
                self._commits.labels(signal["action"]).inc()
            case {"event": "refusal"}:
                self._refusals.labels(signal["rule"]).inc()
            case {"event": "store_error"}:
                self._store_errors.inc()


def routes(host: Host) -> list[Route]:
    counts = Metrics()
    host.database.observers.append(counts.count)

    async def health(request: Request) -> Response:
        """A model that is down does not count: another server would fare no better."""
        well = host.is_in_touch
        state = {"store": "ready" if well else "unreachable", "model": host.voice.state}
        return JsonResponse(state, 200 if well else 503)

    async def metrics(request: Request) -> Response:
        text = prometheus.generate_latest(counts.registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    return [Route("/health", health), Route("/metrics", metrics)]


def timing(app: ASGIApp, database: Database) -> ASGIApp:
    """Report each request by its route's pattern, since a path can hold anything."""

    async def timed(scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()

        async def noting(message: Message) -> None:
            if message["type"] == "http.response.start":
                mount = scope.get("root_path", "") if "route" in scope else ""
                route = getattr(scope.get("route"), "path", "")
                database.report(
                    "request",
                    method=scope["method"] if scope["method"] in _METHODS else "other",
                    route=(route if route == mount else mount + route) or "other",
                    status=message["status"],
                    seconds=round(time.monotonic() - started, 4),
                )
            await send(message)

        await app(scope, receive, noting)

    return timed


class JsonLines(logging.Formatter):
    """Keeps a record's wording, and of what is put into it only numbers and our own errors."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
        }
        if signal := getattr(record, "signal", None):
            return json.dumps(line | signal)
        line |= {"event": "problem", "logger": record.name, "message": _message(record)}
        if record.exc_info and (error := record.exc_info[1]):
            frames = traceback.extract_tb(error.__traceback__)
            line["error"] = _fit_to_log(error)
            line["stack"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames]
        return json.dumps(line | getattr(record, "details", {}))


def as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    _log.setLevel(logging.INFO)


def record(signal: Signal) -> None:
    _log.info("%s", signal["event"], extra={"signal": signal})


def progress(news: Progress) -> None:
    if news.done is None:  # A notice, such as of a retry. A download is not logged step by step.
        _log.warning("%s", ModelError(news.text))


def _message(record: logging.LogRecord) -> str:
    if record.name.partition(".")[0] not in ("fanfold", "uvicorn"):
        return "…"  # Other libraries build their wording from what they were given.
    if not isinstance(record.args, tuple) or not record.args:
        return str(record.msg).strip()
    return str(record.msg) % tuple(map(_fit_to_log, record.args))


def _fit_to_log(value: object) -> object:
    match value:
        case int() | float():
            return value
        case StoreError():
            return str(value)
        case Refused():
            return f"refused by the rule {value.rule}"
        case ModelError():  # After the colon come the server's own words, which may quote a prompt.
            return str(value).partition(": ")[0]
        case BaseException():
            return type(value).__name__
    return "…"
