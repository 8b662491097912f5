"""Fuzzes fanfold's own parsers. Any bytes must give a usable result or one of fanfold's errors.

    pip install atheris
    python tests/support/fuzzing.py transcript|event_stream|proxy_body [-max_total_time=60]

Keep what it finds in test_fuzzed.py.
"""

import json
import random
import re
import sys
import tempfile
from contextlib import nullcontext, suppress
from functools import cache
from pathlib import Path

if FUZZING := __name__ == "__main__":
    import atheris

# Instrumenting all of fanfold would take longer than a run.
PARSERS = ["fanfold.transcripts", "fanfold.models", "fanfold.proxy", "fanfold.message"]
PARSERS += ["fanfold.formats", "fanfold.parts"]
with (
    atheris.instrument_imports(include=PARSERS, enable_loader_override=False)
    if FUZZING
    else nullcontext()
):
    from fanfold import FanfoldError, InvalidInput, ModelError, transcripts
    from fanfold.conversation import Conversation, View
    from fanfold.formats import CODECS, encode, read_events
    from fanfold.formats.history import History
    from fanfold.message import Message
    from fanfold.models import Request
    from fanfold.models.anthropic import AnthropicModel
    from fanfold.models.base import ModelSettings
    from fanfold.models.http import Transport
    from fanfold.models.openai import OpenAIModel
    from fanfold.models.prices import Price, Rates
    from fanfold.models.remote import Server
    from fanfold.proxy.side_calls import is_side_call
    from fanfold.store.database import Database
    from fanfold.window.tokens import estimator


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


@cache
def _database():
    return Database(f"{_scratch().name}/store.db")


def transcript(data):
    """What is read can be exported, masked or not, and read again."""
    (path := Path(_scratch().name, "2023-05-08.log")).write_bytes(data)
    try:
        messages = list(transcripts.read(path, on_problem=str))
    except InvalidInput:
        return
    for message in messages:
        for line in map(transcripts.dumps, (message, transcripts.masked(message))):
            assert isinstance(Message.parse(json.loads(line.encode())).full_text, str)


def event_stream(data):
    """How the bytes are cut makes no difference, and a reply can be logged and paid for."""
    transport = Transport(
        "http://model.invalid/v1", {}, "sk-fuzzing", ModelSettings()
    )  # Not contacted.
    for dialect in (OpenAIModel, AnthropicModel):
        model, outcomes = dialect("test", "test", transport, ModelSettings()), []
        model._server = Server("compatible", price=Price((Rates(1e-6, 2e-6),)))
        for chunks in ([data], [data[start : start + 7] for start in range(0, len(data), 7)]):
            try:
                deltas = []
                answer = model.answer(deltas.append)
                answer.add(read_events(chunks))
                done = answer.completion()
            except ModelError as error:
                outcomes.append(str(error))
                continue
            "".join(delta.text + delta.thinking for delta in deltas).encode()
            json.dumps([vars(done.usage), done.finish], allow_nan=False)
            for token, candidates in done.logprobs:
                assert all(isinstance(text, str) for text in (token, *candidates))
                assert all(isinstance(odds, int | float) for odds in candidates.values())
            outcomes.append((done.message.full_text, done.finish, done.usage))
        assert outcomes[0] == outcomes[1]


def proxy_body(data):
    """A history that is accepted can be folded and sent on in its own format."""
    for codec in CODECS.values():
        with suppress(FanfoldError):
            history = History(codec, data, {}, "")
            assert is_side_call(history, {}) in (True, False)
            assert history.thinking_size >= 0
            said = [entry.message for entry in history.since(0)]
            chat, settings = (
                Conversation(_database(), 0, "", estimator()),
                {"tools": history.schemas},
            )
            settings |= {"system": history.system, "result_images": codec.result_images}
            settings |= {"budget": 8000, "wants_thinking": True}
            prompt = chat.build(chat.preview(View(tuple(said), settings)))
            turns = [message for message in prompt.messages if message["role"] != "system"]
            rebuilt = codec.rewritten(history.body, Request(turns, stable=len(turns)), cached=True)
            encode({"messages": codec.everything(rebuilt)})


def _lines(*records, prefix=""):
    return "".join(f"{prefix}{json.dumps(record)}\n\n" for record in records).encode()


_AT = "2023-05-08T13:56:00Z"
_TEXT = {"type": "text", "text": "Hello there"}
_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
_THOUGHT = {"type": "thinking", "thinking": "Hmm", "signature": "c2ln"}
_USE = {"type": "tool_use", "id": "a", "name": "bash", "input": {"command": "ls"}}
_RESULT = {"type": "tool_result", "tool_use_id": "a", "content": [_TEXT, _IMAGE], "is_error": True}
_CALL = {"id": "a", "type": "function", "function": {"name": "bash", "arguments": '{"x": 1}'}}
_CUSTOM = {"id": "b", "type": "custom", "custom": {"name": "patch", "input": "text"}}
_MARKED = _TEXT | {"cache_control": {"type": "ephemeral"}}
_DETAIL = {"type": "reasoning.text", "index": 0, "text": "Hmm", "signature": "c2ln"}
_OPENAI = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "name": "Ann",
        "content": [_MARKED, {"type": "image_url", "image_url": {"url": "u"}}],
    },
    {"role": "assistant", "content": None, "tool_calls": [_CALL], "reasoning_details": [_DETAIL]},
    {"role": "tool", "tool_call_id": "a", "content": "token=abc123456", "at": _AT},
]
_ANTHROPIC = [
    {"role": "user", "content": [_IMAGE, _MARKED]},
    {"role": "system", "content": [_TEXT]},
    {"role": "assistant", "content": [_THOUGHT, _TEXT, _USE]},
    {
        "role": "user",
        "content": [_RESULT, {"type": "text", "text": "<system-reminder>x</system-reminder>"}],
    },
]
_ODDS = {"token": "a", "logprob": -0.5}
_USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 1}}
_SPENT = {"input_tokens": 9, "cache_creation": {"ephemeral_1h_input_tokens": 1}}


def _chunk(**delta):
    logprobs = {"content": [_ODDS | {"top_logprobs": [_ODDS]}]}
    return {"choices": [{"delta": delta, "finish_reason": None, "logprobs": logprobs}]}


def _node(parent, role, **content):
    message = {"author": {"role": role, "name": "t"}, "content": content, "create_time": 1.5e9}
    return {"parent": parent, "message": message | {"recipient": "python", "metadata": {}}}


_NODES = {
    "a": _node(None, "user", content_type="text", parts=["Hi", {"content_type": "audio"}]),
    "b": _node("a", "assistant", content_type="thoughts", thoughts=[{"content": "Hmm"}]),
    "c": _node("b", "assistant", content_type="code", text="1 + 1"),
    "d": _node("c", "tool", content_type="execution_output", text="2"),
}
_GROUPED = [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "patch"}]}]
_ITEMS = [
    {"role": "user", "content": [{"type": "input_text", "text": "Hi"}]},
    {"type": "reasoning", "summary": [{"text": "Hmm"}], "encrypted_content": "x"},
    {"type": "custom_tool_call", "call_id": "a", "namespace": "n", "name": "patch", "input": "x"},
    {"type": "custom_tool_call_output", "call_id": "a", "output": "Done"},
]
SEEDS = {
    transcript: [
        _lines(*_OPENAI),
        json.dumps([{"title": "t", "messages": _OPENAI}], indent=1).encode("utf-16"),
        json.dumps([{"title": "t", "mapping": _NODES, "current_node": "d"}]).encode(),
        _lines(
            *(
                {"type": m["role"], "message": m | {"id": "m"}, "uuid": "u", "parentUuid": "p"}
                | {"sessionId": "s", "timestamp": _AT, "origin": {"kind": "human"}}
                for m in _ANTHROPIC
            ),
            {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Hi"}},
        ),
        _lines(
            {"type": "session", "id": "s"},
            *(
                {"type": "message", "id": "a", "parentId": None, "message": m, "timestamp": _AT}
                for m in (*_ANTHROPIC, {"role": "bashExecution", "command": "ls", "output": "x"})
            ),
        ),
        b"--- Log opened Mon May 08 2023\n[13:56] <ann> hi\nDec 31 11:59pm  * bob waves\n"
        b"9999-12-31 23:59:60+01:00\tann\thi\n[00:01] -bot- hi\n",
    ],
    event_stream: [
        _lines(
            _chunk(content="<think>a</think>b", reasoning="c", reasoning_details=[_DETAIL]),
            _chunk(tool_calls=[_CALL | {"index": 0}], content=[_TEXT]),
            {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": _USAGE | {"cost": 0.1}},
            prefix="data: ",
        ),
        _lines(
            {"type": "message_start", "message": {"usage": _SPENT}},
            {"type": "content_block_start", "index": 0, "content_block": _USE},
            {"type": "content_block_delta", "index": 0, "delta": {"partial_json": "{}"}},
            {"type": "content_block_start", "index": 1, "content_block": _THOUGHT},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": _SPENT},
            prefix="event: x\r\ndata: ",
        ),
        _lines({"choices": [{"message": _OPENAI[2]}], "usage": _USAGE}),
        _lines({"type": "message", "content": [_THOUGHT, _TEXT, _USE], "stop_reason": "tool_use"}),
        _lines({"error": {"code": 400, "message": "n_ctx: 5", "metadata": {"raw": "sk-fuzzing"}}}),
    ],
    proxy_body: [
        json.dumps({"instructions": "Be brief.", "input": _ITEMS, "tools": _GROUPED}).encode(),
        _lines(
            {"messages": [*_OPENAI, _OPENAI[2] | {"tool_calls": [_CUSTOM]}], "max_tokens": 5}
            | {"tools": [{"function": {"name": "bash"}}, {"custom": {"name": "patch"}}]}
            | {"response_format": {"json_schema": {}}, "functions": [{"name": "f"}]}
        ),
        _lines({"messages": _ANTHROPIC, "system": [_MARKED], "tools": [{"name": "bash"}]}),
    ],
}

_VALUE = re.compile(r'(?:": |\[|, )(?=(.))')
_ODD = [
    "null",
    "true",
    "-1",
    "1e999",
    "NaN",
    "9" * 30,
    '""',
    '"\\ud83d"',
    "[]",
    "{}",
    "[[]]",
    "[{}]",
]


def _mutate(data, longest, seed):
    """Changing bytes seldom leaves valid JSON, so mostly one whole value is put for another."""
    rng, text, spans = random.Random(seed), data.decode("latin-1"), []
    places = [found.end() for found in _VALUE.finditer(text)]
    for start in rng.sample(places, min(2, len(places))):
        with suppress(ValueError, RecursionError):
            spans.append((start, json.JSONDecoder().raw_decode(text, start)[1]))
    if len(spans) < 2 or rng.random() < 0.3:
        return atheris.Mutate(data, longest)
    (start, end), other = spans
    value = rng.choice([rng.choice(_ODD), text[slice(*other)]])
    return f"{text[:start]}{value}{text[end:]}".encode("latin-1")[:longest]


if FUZZING:
    target = globals()[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup(
            [sys.argv[0], corpus, "-timeout=20", *sys.argv[2:]], target, custom_mutator=_mutate
        )
        atheris.Fuzz()
