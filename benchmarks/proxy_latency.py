"""Time until the upstream has the request, on a real coding history, beside other proxies.

    python benchmarks/proxy_latency.py TRANSCRIPT... [--ctxkeeper PROGRAM] [--against CHECKOUT]

A client replays the transcripts, one after another and again if need be, and a scripted upstream
answers with their own replies. Each step goes to every proxy in turn. The last steps are timed,
from the first byte sent to the last that the upstream receives, and each figure is their median.
The first request brings a history that no proxy has seen, and is timed by itself.
"""

import argparse
import http.client
import itertools
import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import openai

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import fanfold
from harness import heading, row
from support.fake_servers import Call, Response
from support.proxied import Upstream, served
from support.wire import path_of, request_body
from work_needs import runs_in

REPLY, WARM, TIMED = 2048, 5, 40
NOTES = "RULES\n- none\nSTATE\n- at work\nOPEN\n- none"


@dataclass(frozen=True)
class Case:
    length: int = 450
    wire_format: str = "openai"
    streams: bool = False
    budget: int = 30_720
    options: tuple[str, ...] = ()
    roles: tuple[str, ...] = ("user", "tool")
    """Only the steps whose newest message has one of these are counted."""


CASES = {
    "450 messages": Case(),
    "450, after a result": Case(roles=("tool",)),
    "450, after a person's request": Case(roles=("user",)),
    "4,500 messages": Case(4500),
    "5,000 messages": Case(5000),
    "Streamed": Case(streams=True),
    "Messages": Case(wire_format="anthropic"),
    "Messages, streamed": Case(wire_format="anthropic", streams=True),
    "Responses": Case(wire_format="responses"),
    "Responses, streamed": Case(wire_format="responses", streams=True),
    "A priced model": Case(options=("--price", "0.01", "0.01")),
    "A 128K window": Case(budget=129_024),
    "PostgreSQL": Case(),
    "wrap": Case(),
}


class Timed(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        arrived, body, server = time.perf_counter(), json.loads(raw or "{}"), self.server
        server.script.default = NOTES  # For ctxkeeper's own calls, which have no tools.
        if body.get("tools"):
            server.script.default, server.arrived = server.reply, arrived
        answer = server.script.answer(Call(f"{self.command} {self.path}", self.headers, body))
        server.script.calls.clear()
        server.script.requests.clear()
        self.answer(answer)

    do_GET = do_POST

    def answer(self, answer: Response):
        is_json = isinstance(answer.body, dict)
        body = json.dumps(answer.body).encode() if is_json else b"".join(answer.body)
        kind = "application/json" if is_json else "text/event-stream"
        head = f"HTTP/1.1 {answer.status} \r\nContent-Type: {kind}\r\nContent-Length: {len(body)}"
        self.wfile.write(f"{head}\r\n\r\n".encode() + body)


@contextmanager
def ctxkeeper(program, upstream, folder, budget):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = (
        f"--upstream {upstream} --port {port} --budget {budget + REPLY} --reply-reserve {REPLY}"
    )
    command = [program, *options.split(), "--state-dir", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


def poster(url, case):
    def post(body):
        link, written = http.client.HTTPConnection(url[7:], timeout=600), json.dumps(body).encode()
        start = time.perf_counter()
        link.request(
            "POST", path_of(case.wire_format), written, {"Content-Type": "application/json"}
        )
        response = link.getresponse()
        answer = response.read()
        assert response.status == 200, answer
        link.close()
        return start

    return post


def sdk_poster(client):
    """The SDK's own work on the messages is left out, by giving them as extra fields."""

    def post(body):
        start = time.perf_counter()
        client.chat.completions.create(model="test", messages=[], extra_body=body)
        return start

    return post


def history_in(paths, length):
    runs = [run for path in paths for run in runs_in(path)]
    history = [{"role": "system", "content": "You are a coding agent."}]
    for number, run in enumerate(itertools.cycle(runs)):
        waiting = set()
        for message in map(fanfold.Message.parse, run):
            said = {"role": message.role, "content": message.text}
            if message.role == "tool":
                said["tool_call_id"] = f"r{number}{message.tool_call_id}"[:60]
                if said["tool_call_id"] not in waiting:
                    continue
            if message.tool_calls:
                calls = message.fields["tool_calls"]
                said["tool_calls"] = [c | {"id": f"r{number}{c['id']}"[:60]} for c in calls]
                waiting |= {call["id"] for call in said["tool_calls"]}
            if message.role == "tool" or message.full_text.strip():
                history.append(said)
            if len(history) > length:
                return history
    return history


def replay(case, history, upstream, posters):
    """By proxy, the milliseconds of the first request, and the median of the timed steps."""
    names = {call["function"]["name"] for m in history for call in m.get("tool_calls", ())}
    tools = [{"type": "function", "function": {"name": name}} for name in sorted(names)]
    replies = (i for i in range(1, len(history)) if history[i]["role"] == "assistant")
    steps = [i for i in replies if history[i - 1]["role"] != "assistant"][-WARM - TIMED :]
    times = {name: {} for name in posters}
    for step in steps:
        upstream.reply = history[step]
        body = request_body(case.wire_format, history[:step], tools, REPLY, stream=case.streams)
        for name, post in posters.items():
            start = post(body)
            times[name][step] = (upstream.arrived - start) * 1000
            time.sleep(0.03)  # For whatever it does after answering.
    counted = [step for step in steps[WARM:] if history[step - 1]["role"] in case.roles]
    if not counted:
        return {}
    return {
        name: (taken[steps[0]], statistics.median(taken[step] for step in counted))
        for name, taken in times.items()
    }


def measured(name, options, upstream):
    case, root = CASES[name], f"http://127.0.0.1:{upstream.server_port}"
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        model = ("--model", "openai:test", "--base-url", f"{root}/v1", "--budget", case.budget)
        store = options.postgres if name == "PostgreSQL" else f"{folder}/log.db"
        if name == "wrap":
            chat = stack.enter_context(fanfold.open(store)).conversation("a", budget=case.budget)
            client = openai.OpenAI(base_url=f"{root}/v1", api_key="none")
            posters = {"fanfold": sdk_poster(fanfold.wrap(client, chat))}
        else:
            url = stack.enter_context(served("--db", store, *model, *case.options))
            posters = {"fanfold": poster(url, case)}
        if options.against and name not in ("wrap", "PostgreSQL"):
            variables = os.environ | {"PYTHONPATH": str(options.against / "src")}
            other = served("--db", f"{folder}/other.db", *model, *case.options, env=variables)
            posters["other"] = poster(stack.enter_context(other), case)
        if options.ctxkeeper and case.wire_format == "openai":
            url = stack.enter_context(ctxkeeper(options.ctxkeeper, root, folder, case.budget))
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="none")
            posters["ctxkeeper"] = sdk_poster(client) if name == "wrap" else poster(url, case)
        return replay(case, history_in(options.transcripts, case.length), upstream, posters)


def beside(ours, theirs):
    return f"{theirs:,.1f} ms ({ours / theirs:.2f})" if theirs else ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcripts", type=Path, nargs="+")
    parser.add_argument("--ctxkeeper", help="its program, from `pip install ctxkeeper`")
    parser.add_argument("--against", type=Path, help="the folder of another checkout")
    parser.add_argument("--postgres", help="the URL of an empty database")
    parser.add_argument("--only", default="", help="a pattern for the rows to run")
    options = parser.parse_args()
    upstream = ThreadingHTTPServer(("127.0.0.1", 0), Timed)
    upstream.script = Upstream()
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    heading("Case", "A step", "ctxkeeper's", "The other's", "First request", "The other's")
    for name in filter(re.compile(options.only).search, CASES):
        if name == "PostgreSQL" and not options.postgres:
            continue
        if not (times := measured(name, options, upstream)):
            continue  # None of the timed steps is of that kind.
        (first, step), absent = times["fanfold"], (0, 0)
        peer, other = times.get("ctxkeeper", absent), times.get("other", absent)
        cells = (beside(step, peer[1]), beside(step, other[1]))
        row(name, f"{step:.1f} ms", *cells, f"{first:,.0f} ms", beside(first, other[0]))


if __name__ == "__main__":
    main()
