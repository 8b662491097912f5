"""One reader of event streams, however a server writes and cuts them."""

import pytest

from fanfold.formats import read_events

STREAMS = {
    b'\xef\xbb\xbfevent: a\r\ndata: {"n":\r\ndata: 1}\r\n\r\n: ping\n\n': [("a", b'{"n": 1}')],
    b'data: {"n": 1}\ndata: {"n": 2}\ndata: [DONE]': [
        ("", b'{"n": 1}'),
        ("", b'{"n": 2}'),
        ("", b"[DONE]"),
    ],
    b'{"n": 1}\n{"n": "\xe2\x80\xa8"}\n': [("", b'{"n": 1}'), ("", b'{"n": "\xe2\x80\xa8"}')],
    b'{\n"data": 1,\n\n"n": {}\n}': [("", b'{\n"data": 1,\n\n"n": {}\n}')],
    b'error: {"code": 400}\n\n': [("", b'{"error":  {"code": 400}}')],
}


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize("stream", STREAMS)
def test_events_are_found_and_no_byte_is_lost(stream, size):
    events = list(read_events(stream[at : at + size] for at in range(0, len(stream), size)))
    assert [(event.name, event.data) for event in events if event.data] == STREAMS[stream]
    assert b"".join(event.raw for event in events) == stream
