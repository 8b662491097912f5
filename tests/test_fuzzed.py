"""What fuzzing has found, and the seeds that it starts from."""

import json

import pytest

from support.fuzzing import SEEDS, event_stream, proxy_body


def odds(**step):
    choice = {"delta": {}, "finish_reason": "stop", "logprobs": {"content": [step]}}
    return b"data: " + json.dumps({"choices": [choice]}).encode()


def body(*parts):
    return json.dumps({"messages": [{"role": "user", "content": parts}]}).encode()


FOUND = {
    "a token that is no text": (event_stream, odds(token=1, logprob=-0.5)),
    "odds that are no number": (event_stream, odds(token="a", logprob="x")),
    "a call's id that is an object": (
        proxy_body,
        body({"type": "x", "tool_use_id": {}, "is_error": 1}),
    ),
}
STARTS = {f"{t.__name__} {n}": (t, s) for t in SEEDS for n, s in enumerate(SEEDS[t])}


@pytest.mark.parametrize("case", [*FOUND, *STARTS])
def test_the_parser_keeps_its_promise(case):
    """Each target holds its own assertions."""
    target, data = (FOUND | STARTS)[case]
    target(data)
