"""Cancelling must reach the server as a closed connection, whatever the call is waiting for."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fanfold.models import Request
from fanfold.models.base import ModelSettings
from fanfold.models.http import Cancelled, Transport
from fanfold.models.openai import OpenAIModel
from fanfold.models.remote import Server
from support.fake_servers import FakeOpenAI, error

HI = [{"role": "user", "content": "Hi"}]
HEADERS = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"


@pytest.mark.parametrize("closes", [False, True])
@pytest.mark.parametrize(
    ("first", "repeated"), [(b"", b""), (HEADERS, b""), (HEADERS, b": keep-alive\n\n")]
)
def test_a_server_that_says_nothing_is_hung_up_on(first, repeated, closes):
    cancelled = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        transport = Transport(url, {}, None, ModelSettings(patience=60))
        model = OpenAIModel("openai", "test", transport, ModelSettings())
        model._server = Server("compatible")
        call = pool.submit(list, model.stream(Request(HI, cancelled=cancelled)))
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(first)
            (transport.close if closes else cancelled.set)()
            connection.settimeout(30)
            try:
                while repeated or connection.recv(4096):
                    connection.sendall(repeated)
            except ConnectionError:
                pass
        with pytest.raises(Cancelled):
            call.result(30)
        transport.close()


@pytest.mark.parametrize("closes", [False, True])
def test_a_retry_is_abandoned_during_its_pause(connect, closes):
    cancelled, pausing = threading.Event(), threading.Event()
    server = FakeOpenAI(error(429, "Busy", {"Retry-After": "100"}))
    model = connect(server, progress=lambda news: pausing.set())
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(list, model.stream(Request(HI, cancelled=cancelled)))
        assert pausing.wait(30)
        (model.close if closes else cancelled.set)()
        with pytest.raises(Cancelled):
            call.result(30)
    assert len(server.requests) == 1


def test_a_call_that_is_already_cancelled_is_not_sent(connect):
    (cancelled := threading.Event()).set()
    model = connect(server := FakeOpenAI())
    with pytest.raises(Cancelled):
        list(model.stream(Request(HI, cancelled=cancelled)))
    assert server.requests == []
