"""Time until the upstream has the request, on a real coding history, beside ctxkeeper.

    python benchmarks/proxy_latency.py TRANSCRIPT [--ctxkeeper PROGRAM]

A client replays the transcript as Chat Completions, and a scripted upstream answers with the
transcript's own replies. Each step goes to every proxy in turn. The last steps before message 450
are timed, from the first byte sent to the last byte that the upstream receives. It gives medians.
"""

import argparse
import http.client
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from harness import heading, row
from support.proxied import served
from work import runs_in

LENGTH, BUDGET, REPLY = 450, 30_720, 2048
WARM, TIMED = 5, 40
KINDS = {"all": ("user", "tool"), "after a result": ("tool",), "after a request": ("user",)}
NOTES = {"role": "assistant", "content": "RULES\n- none\nSTATE\n- at work\nOPEN\n- none"}


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        arrived, body = time.perf_counter(), json.loads(raw)
        if not self.path.endswith("/chat/completions"):
            return self.do_GET()
        reply = NOTES
        if body.get("tools"):
            reply, self.server.arrived = self.server.reply, arrived
        finish = "tool_calls" if reply.get("tool_calls") else "stop"
        usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 9}
        choice = {"index": 0, "message": reply, "finish_reason": finish}
        return self.answer(200, json.dumps({"choices": [choice], "usage": usage}))

    def do_GET(self):
        self.answer(404, "{}")

    def answer(self, status, body):
        head = (
            f"HTTP/1.1 {status} \r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        )
        self.wfile.write(f"{head}\r\n\r\n{body}".encode())


@contextmanager
def ctxkeeper(program, upstream, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = (
        f"--upstream {upstream} --port {port} --budget {BUDGET + REPLY} --reply-reserve {REPLY}"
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


def replay(history, upstream, urls):
    """By proxy, the newest role and the milliseconds of each timed step."""
    names = {call["function"]["name"] for m in history for call in m.get("tool_calls", ())}
    tools = [{"type": "function", "function": {"name": name}} for name in sorted(names)]
    steps = [
        i
        for i in range(1, len(history))
        if history[i]["role"] == "assistant" != history[i - 1]["role"]
    ]
    links = {name: http.client.HTTPConnection(url[7:], timeout=120) for name, url in urls.items()}
    times = {name: [] for name in urls}
    for step in steps[-WARM - TIMED :]:
        upstream.reply = history[step]
        asked = {"model": "test", "messages": history[:step], "tools": tools, "max_tokens": REPLY}
        body = json.dumps(asked).encode()
        for name, link in links.items():
            start = time.perf_counter()
            link.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
            response = link.getresponse()
            answer = response.read()
            assert response.status == 200, answer
            times[name].append((history[step - 1]["role"], (upstream.arrived - start) * 1000))
            link.close()
            time.sleep(0.03)  # For whatever it does after answering.
    print(f"{steps[-TIMED]} to {steps[-1]} messages, up to {len(body) // 1000} kB")
    return {name: taken[WARM:] for name, taken in times.items()}


def history_in(path):
    system = {"role": "system", "content": "You are a coding agent."}
    return [system, *(message.as_openai() for message in next(runs_in(path))[:LENGTH])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transcript", type=Path)
    parser.add_argument("--ctxkeeper", help="its program, from `pip install ctxkeeper`")
    options = parser.parse_args()
    upstream = ThreadingHTTPServer(("127.0.0.1", 0), Scripted)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    root = f"http://127.0.0.1:{upstream.server_port}"
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        model = ("--model", "openai:test", "--base-url", f"{root}/v1", "--budget", BUDGET)
        urls = {"fanfold": stack.enter_context(served("--db", f"{folder}/log.db", *model))}
        if options.ctxkeeper:
            urls["ctxkeeper"] = stack.enter_context(ctxkeeper(options.ctxkeeper, root, folder))
        times = replay(history_in(options.transcript), upstream, urls)
    heading("Steps", "Count", *times, "Ratio")
    for label, roles in KINDS.items():
        taken = [[ms for role, ms in steps if role in roles] for steps in times.values()]
        if taken[0]:
            medians = [statistics.median(each) for each in taken]
            cells = (f"{median:.1f} ms" for median in medians)
            row(label, len(taken[0]), *cells, f"{medians[0] / medians[-1]:.2f}")


if __name__ == "__main__":
    main()
