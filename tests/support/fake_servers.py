"""Loopback stand-ins for model servers and the model hub.

    with FakeOpenAI("Hello.", "Goodbye.") as server:
        model = load("openai:test", base_url=server.url)
        ...
        server.requests[0]["messages"]

A queued reply is text, an OpenAI-shaped assistant message, a `Response`, or a function from the
request's body to one of those. `routes` maps "GET /path" to a JSON value, a `Response` or a
function from the `Call` to either.
"""

import hashlib
import json
import re
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message as Headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Call:
    route: str
    headers: Headers
    body: dict | None


@dataclass
class Response:
    """The body is a JSON value, bytes, or an iterator of bytes that is sent as it is made."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


HANG_UP = Response(status=0)
_CHATS = ("POST /v1/chat/completions", "POST /v1/responses", "POST /v1/messages")


def error(status, message, headers=None, **fields):
    return Response({"error": {"message": message, **fields}}, status, headers or {})


def events(items: Iterable):
    """An event stream of JSON values, with any bytes among them sent as they are."""

    def encode(item):
        if isinstance(item, bytes):
            return item
        name = f"event: {item['type']}\n" if "type" in item else ""
        return f"{name}data: {json.dumps(item)}\n\n".encode()

    return Response(map(encode, items), headers={"Content-Type": "text/event-stream"})


def json_lines(items: Iterable):
    lines = (f"{json.dumps(item)}\n".encode() for item in items)
    return Response(lines, headers={"Content-Type": "application/x-ndjson"})


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def words(text):
    return re.findall(r"\s*\S+|\s+", text or "")


def prompt_size(body):
    """The stand-ins count a token for each word, and three for each message."""
    texts = [str(message.get("content") or "") for message in body["messages"]]
    return sum(len(text.split()) + 3 for text in texts)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = f"{self.command} {self.path.partition('?')[0]}"
        call = Call(route, self.headers, json.loads(sent.decode()) if sent else None)
        response = self.server.fake.answer(call)
        if response is HANG_UP:
            return
        body, headers = response.body, response.headers
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
            headers = {"Content-Type": "application/json"} | headers
        if isinstance(body, bytes):
            body, headers = [body], {"Content-Length": len(body)} | headers
        self.send_response(response.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        with suppress(ConnectionError):
            self.end_headers()
            for piece in body:
                self.wfile.write(piece)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


class FakeServer:
    def __init__(self):
        self.routes = {}
        self.calls = []

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.fake = self
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, call):
        self.calls.append(call)
        found = self.routes.get(call.route, error(404, "Not found"))
        if call.route in self.routes and call.route in _CHATS and set(call.body) == {"model"}:
            return error(400, "The prompt is required")
        found = found(call) if callable(found) else found
        return found if isinstance(found, Response) else Response(found)


class FakeOpenAI(FakeServer):
    """Chat Completions and nothing else. Once the queue is empty it gives `default`."""

    chat_route = "POST /v1/chat/completions"

    def __init__(self, *replies, default="OK.", window=None):
        super().__init__()
        self.replies = deque(replies)
        self.default = default
        self.window = window
        self.requests = []
        """The body of each chat request."""
        self.routes[self.chat_route] = self._chat

    def _chat(self, call):
        self.requests.append(call.body)
        size = prompt_size(call.body)
        if self.window and size > self.window and (refusal := self.overflow(size)):
            return refusal
        reply = self.replies.popleft() if self.replies else self.default
        reply = reply(call.body) if callable(reply) else reply
        if isinstance(reply, Response):
            return reply
        message = {"content": reply} if isinstance(reply, str) else reply
        return self.respond(message, min(size, self.window or size))

    def respond(self, message, size):
        return events(self.stream(message, size))

    def overflow(self, size):
        return error(
            400,
            f"This model's maximum context length is {self.window} tokens. "
            f"However, your messages resulted in {size} tokens.",
            code="context_length_exceeded",
        )

    def stream(self, message, size):
        yield b": keep-alive\n\n"
        yield chunk(role="assistant", content="")
        for name in ("reasoning", "reasoning_content", "content"):
            yield from (chunk(**{name: word}) for word in words(message.get(name)))
        calls = message.get("tool_calls", ())
        for index, call in enumerate(calls):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            yield chunk(tool_calls=[{"index": index, "id": call["id"], "function": {"name": name}}])
            for word in words(arguments):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": word}}])
        yield chunk("tool_calls" if calls else "stop")
        written = len(words(message.get("content")))
        yield {"choices": [], "usage": {"prompt_tokens": size, "completion_tokens": written}}
        yield b"data: [DONE]\n\n"


class FakeLlamaCpp(FakeOpenAI):
    def __init__(self, *replies, window=4096, **options):
        super().__init__(*replies, window=window, **options)
        self.routes |= {
            "GET /props": {
                "default_generation_settings": {"n_ctx": window},
                "modalities": {"vision": False},
            },
            "GET /v1/models": {"data": [{"id": "test", "meta": {"n_ctx_train": 131072}}]},
            "POST /tokenize": lambda call: {"tokens": [1] * len(call.body["content"].split())},
            "POST /v1/chat/completions/input_tokens": lambda call: {
                "input_tokens": prompt_size(call.body)
            },
        }

    def overflow(self, size):
        sizes = {"n_prompt_tokens": size, "n_ctx": self.window}
        return error(400, "the request is too big", type="exceed_context_size_error", **sizes)


class FakeOllama(FakeOpenAI):
    """Its own API only. It starts with its model unloaded, and `window` is its default size."""

    chat_route = "POST /api/chat"

    def __init__(self, *replies, window=4096, capabilities=("completion", "tools"), **options):
        super().__init__(*replies, **options)
        self.default_window, self.loaded = window, False
        facts = {"general.architecture": "llama", "llama.context_length": 131072}
        self.routes |= {
            "GET /api/ps": self._running,
            "POST /api/generate": self._load,
            "POST /api/show": {"capabilities": list(capabilities), "model_info": facts},
        }

    def _running(self, call):
        entry = {"name": "test:latest", "context_length": self.default_window}
        return {"models": [entry] if self.loaded else []}

    def _load(self, call):
        self.loaded = True
        return {"done": True, "done_reason": "load"}

    def _chat(self, call):
        self.window = call.body["options"]["num_ctx"]
        return super()._chat(call)

    def overflow(self, size):
        return Response({"error": "the input length exceeds the context length"}, 400)

    def respond(self, message, size):
        said = [{"thinking": word} for word in words(message.get("reasoning"))]
        said += [{"content": word} for word in words(message.get("content"))]
        for call in message.get("tool_calls", ()):
            function = call["function"] | {"arguments": json.loads(call["function"]["arguments"])}
            said.append({"tool_calls": [{"function": function}]})
        end = {"done": True, "done_reason": "stop", "prompt_eval_count": size, "eval_count": 1}
        return json_lines([*({"message": piece, "done": False} for piece in said), end])


class FakeVllm(FakeOpenAI):
    def __init__(self, *replies, window=4096, **options):
        super().__init__(*replies, window=window, **options)
        self.routes["GET /v1/models"] = {"data": [{"id": "test", "max_model_len": window}]}
        self.routes["POST /tokenize"] = self._tokenize

    def _tokenize(self, call):
        body = call.body
        return {"count": prompt_size(body) if "messages" in body else len(body["prompt"].split())}


class FakeLMStudio(FakeOpenAI):
    def __init__(self, *replies, window=4096, **options):
        super().__init__(*replies, window=window, **options)
        self._model = {"key": "test", "max_context_length": 131072, "loaded_instances": []}
        self.routes["GET /api/v1/models"] = {"models": [self._model]}
        self.routes["POST /api/v1/models/load"] = self._load

    def overflow(self, size):
        return None  # It trims a long prompt without a word.

    def answer(self, call):
        response = super().answer(call)
        unknown = call.route not in self.routes
        return Response({"error": "Unexpected endpoint or method."}) if unknown else response

    def _load(self, call):
        self._model["loaded_instances"] = [
            {"id": "test", "config": {"context_length": self.window}}
        ]
        return {"status": "loaded"}


class FakeOpenRouter(FakeOpenAI):
    def __init__(self, *replies, window=4096, model="test", pricing=None, **options):
        super().__init__(*replies, window=window, **options)
        entry = {"id": model, "context_length": window, "pricing": pricing}
        self.routes["GET /v1/models"] = {"data": [entry]}


class FakeAnthropic(FakeOpenAI):
    chat_route = "POST /v1/messages"

    def __init__(self, *replies, **options):
        super().__init__(*replies, **options)
        self.routes["POST /v1/messages/count_tokens"] = lambda call: {
            "input_tokens": prompt_size(call.body)
        }

    def overflow(self, size):
        said = f"prompt is too long: {size} tokens > {self.window} maximum"
        return error(400, said, type="invalid_request_error")

    def stream(self, message, size):
        usage = {"input_tokens": size, "output_tokens": 1} | message.get("usage", {})
        yield {"type": "message_start", "message": {"usage": usage}}
        for index, (block, deltas) in enumerate(self._blocks(message)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield {"type": "ping"}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        stop = message.get("stop_reason", "tool_use" if "tool_calls" in message else "end_turn")
        usage = {"output_tokens": len(words(message.get("content")))}
        yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
        yield {"type": "message_stop"}

    def _blocks(self, message):
        def deltas(kind, name, text):
            return [{"type": f"{kind}_delta", name: word} for word in words(text)]

        for block in message.get("thinking_blocks", ()):
            if block["type"] == "redacted_thinking":
                yield block, []
            else:
                thoughts = deltas("thinking", "thinking", block["thinking"])
                signature = deltas("signature", "signature", block["signature"])
                yield {"type": "thinking", "thinking": ""}, thoughts + signature
        if message.get("content"):
            yield {"type": "text", "text": ""}, deltas("text", "text", message["content"])
        for call in message.get("tool_calls", ()):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            block = {"type": "tool_use", "id": call["id"], "name": name, "input": {}}
            yield block, deltas("input_json", "partial_json", arguments)


class FakeHub(FakeServer):
    """Serves `{repository: {file name: bytes}}`. Set `cut` to break one download at that byte."""

    def __init__(self, repositories):
        super().__init__()
        self.cut = None
        self.sent = 0
        for repo, files in repositories.items():
            listing = [self._entry(name, data) for name, data in files.items()]
            self.routes[f"GET /api/models/{repo}/tree/main"] = listing
            for name, data in files.items():
                facts = {"ETag": hashlib.sha256(data).hexdigest(), "X-Repo-Commit": "0" * 40}
                self.routes[f"HEAD /{repo}/resolve/main/{name}"] = Response(
                    headers=facts | {"Content-Length": len(data)}
                )
                self.routes[f"GET /{repo}/resolve/main/{name}"] = self._file(data)

    def _entry(self, name, data):
        digest = hashlib.sha256(data).hexdigest()
        large = {"oid": digest, "size": len(data), "pointerSize": 134}
        return {"type": "file", "path": name, "size": len(data), "oid": digest[:40], "lfs": large}

    def _file(self, data):
        def serve(call):
            asked = re.fullmatch(r"bytes=(\d+)-", call.headers.get("Range", ""))
            start = int(asked[1]) if asked else 0
            body, self.cut = data[start : self.cut], None
            self.sent += len(body)
            return Response(body, 206 if start else 200, {"Content-Length": len(data) - start})

        return serve
