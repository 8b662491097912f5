"""The server's log, as one JSON object a line. It holds nobody's text and no key.

A record's wording is fanfold's or a library's, and is kept. What is put into that wording could be
anyone's, so it is left out unless it is a number or the part of an error that fanfold wrote.
"""

import json
import logging
import traceback
from datetime import UTC, datetime

from fanfold.errors import ModelError, Refused, StoreError
from fanfold.models import Progress
from fanfold.store.signals import Signal

_log = logging.getLogger("fanfold")


class JsonLines(logging.Formatter):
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
