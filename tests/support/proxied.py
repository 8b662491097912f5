"""A strict upstream that speaks all three formats, and a proxy in front of it, both on loopback."""

import hashlib
import json
import re
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager

import httpx2
from starlette.applications import Starlette

from fanfold.formats import REPLY_CAPS
from fanfold.models import load
from fanfold.models.base import ROUTES
from fanfold.proxy import Proxy, mount
from fanfold.web import server
from support.fake_servers import FakeAnthropic, FakeOpenAI, Response, error, events, words


def size_of(body):
    """A token for each four characters of the messages, the system prompt and the tools."""
    names = (
        ("instructions", "tools", "input") if "input" in body else ("system", "tools", "messages")
    )
    return len(json.dumps([body.get(name) for name in names])) // 4


def blocks_of(message):
    return message["content"] if isinstance(message.get("content"), list) else []


def signature(body, turns):
    """Signed thinking covers everything before it, cache markers apart."""
    said = json.dumps([body.get("system"), body.get("tools"), body["messages"][:turns]])
    unmarked = said.replace(', "cache_control": {"type": "ephemeral"}', "")
    return hashlib.sha256(unmarked.encode()).hexdigest()[:16]


class Upstream(FakeOpenAI):
    """Refuses a prompt that leaves no room for its reply, and whatever a real server would."""

    def __init__(self, *replies, default="OK.", window=None, tells=True, formats=tuple(ROUTES)):
        super().__init__(*replies, default=default, window=window)
        self.refusals = []
        self._anthropic = FakeAnthropic(window=window)
        del self.routes[self.chat_route]
        self.routes |= {f"POST /v1/{ROUTES[name]}": self._chat for name in formats}
        self.routes["POST /v1/messages/count_tokens"] = lambda c: {"input_tokens": size_of(c.body)}
        listed = {"id": "test", "context_length": window if tells else None, "owned_by": "us"}
        self.routes["GET /v1/models"] = {"data": [listed, {"id": "dearer"}]}

    @property
    def last(self):
        """The latest request, as text to search."""
        return json.dumps(self.requests[-1], ensure_ascii=False)

    def _chat(self, call):
        body, anthropic = call.body, call.route.endswith("messages")
        if not body.keys() & {"messages", "input"}:
            return error(400, "messages is required")
        self.requests.append(body)
        dialect, size = self._anthropic if anthropic else self, size_of(body)
        wanted = size + max(body.get(cap) or 0 for cap in REPLY_CAPS)
        if self.window and wanted > self.window:
            self.refusals.append("overflow")
            return dialect.overflow(wanted)
        if fault := (anthropic and _anthropic_fault(body)) or _responses_fault(body):
            self.refusals.append(fault)
            return error(400, fault, type="invalid_request_error")
        reply = self.replies.popleft() if self.replies else self.default
        reply = reply(body) if callable(reply) else reply
        if isinstance(reply, Response):
            return reply
        message = {"content": reply} if isinstance(reply, str) else reply
        if anthropic:
            return _anthropic_answer(dialect, message, size, body.get("stream"))
        if "input" in body:
            stream = list(response_events(message, size))
            return events(stream) if body.get("stream") else stream[-1]["response"]
        if body.get("stream"):
            return events(map(_framed, self.stream(message, size)))
        finish = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": message | {"role": "assistant"}, "finish_reason": finish}
        usage = {"prompt_tokens": size, "completion_tokens": 5, "total_tokens": size + 5}
        return {
            "id": "c",
            "object": "chat.completion",
            "model": "test",
            "choices": [choice],
            "usage": usage,
        }


def _framed(event):
    """With the fields that OpenAI's own SDK insists on."""
    if isinstance(event, bytes):
        return event
    for choice in event["choices"]:
        for call in choice["delta"].get("tool_calls", ()):
            call |= {"type": "function"} if "id" in call else {}
    return event | {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "test"}


def _anthropic_answer(dialect, message, size, streams):
    start, *rest = dialect.stream(message, size)
    start["message"] |= {
        "id": uuid.uuid4().hex,
        "type": "message",
        "role": "assistant",
        "model": "test",
    }
    start["message"]["content"] = blocks = []
    if streams:
        return events([start, *rest])
    blocks += message.get("thinking_blocks", ())
    blocks += [{"type": "text", "text": message["content"]}] if message.get("content") else []
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return start["message"] | rest[-2]["delta"]


def response_events(message, size):
    items = []
    if message.get("reasoning_content"):
        summary = [{"type": "summary_text", "text": message["reasoning_content"]}]
        items.append({"type": "reasoning", "summary": summary, "encrypted_content": "sealed"})
    if message.get("content"):
        part = {"type": "output_text", "text": message["content"], "annotations": []}
        items.append({"type": "message", "role": "assistant", "content": [part]})
    for call in message.get("tool_calls", ()):
        items.append({"type": "function_call", "call_id": call["id"], **call["function"]})
    items = [item | {"id": uuid.uuid4().hex, "status": "completed"} for item in items]
    response = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "error": None, "output": []}
    stream = [{"type": "response.created", "response": response}]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"], "content_index": 0}
        begun = item | ({"content": []} if "content" in item else {})
        stream.append({"type": "response.output_item.added", "item": begun, **place})
        for part in item.get("content", ()):
            empty = part | {"text": ""}
            stream.append({"type": "response.content_part.added", "part": empty, **place})
            delta = {"type": "response.output_text.delta", "logprobs": [], **place}
            stream += (delta | {"delta": word} for word in words(part["text"]))
        stream.append({"type": "response.output_item.done", "item": item, **place})
    usage = {"input_tokens": size, "output_tokens": 5, "total_tokens": size + 5}
    done = response | {"status": "completed", "output": items, "usage": usage}
    stream.append({"type": "response.completed", "response": done})
    return [event | {"sequence_number": number} for number, event in enumerate(stream)]


def _responses_fault(body):
    if "previous_response_id" in body:
        return "this server stores nothing"
    items = body["input"] if isinstance(body.get("input"), list) else []
    made, answered = (
        [item["call_id"] for item in items if "call_id" in item and item["type"].endswith(ending)]
        for ending in ("_call", "_output")
    )
    return "each call needs one output" if sorted(made) != sorted(answered) else None


def _anthropic_fault(body):
    if json.dumps(body).count('"cache_control"') > 4:
        return "A maximum of 4 blocks with cache_control may be provided"
    waiting = set()
    for turn, message in enumerate(body["messages"]):
        blocks = blocks_of(message)
        if {b["tool_use_id"] for b in blocks if b["type"] == "tool_result"} != waiting:
            return "each tool_use must be followed by its tool_result"
        waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
        if any(b["type"] == "thinking" and b["signature"] != signature(body, turn) for b in blocks):
            return "this thinking block is bound to a different conversation"
    return None


@contextmanager
def listening(proxy):
    """The address of a real server."""
    listener = server.listen("127.0.0.1", 0)
    running = server.server_for(Starlette(routes=[mount(proxy)]))
    threading.Thread(target=running.run, args=([listener],), daemon=True).start()
    try:
        yield server.url_of(listener)
    finally:
        running.should_exit = True


@contextmanager
def proxied(store, upstream, spec="openai:test", api_key=None, **options):
    """An HTTP client of a proxy in front of a running upstream."""
    with (
        load(spec, base_url=upstream.url, api_key=api_key) as model,
        listening(Proxy(store, model, **options)) as url,
        httpx2.Client(base_url=url, trust_env=False, timeout=60, verify=False) as client,
    ):
        yield client


def complete(client, messages, headers=None, **fields):
    body = {"model": "test", "messages": messages, **fields}
    return client.post("/v1/chat/completions", json=body, headers=headers)


def reply_to(client, messages, headers=None, **fields):
    response = complete(client, messages, headers, **fields)
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]


def logs(store):
    """The texts of each conversation."""
    return [[message.text for message in chat] for chat in store.conversations()]


@contextmanager
def served(*options, env=None):
    """The address of `fanfold serve`, run as a user would."""
    command = [sys.executable, "-m", "fanfold", "serve", "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            yield re.search(r"http://[\d.:]+", process.stdout.readline())[0]
        finally:
            process.terminate()
