"""What the proxy adds before the first byte, how that grows, and many conversations.

    python benchmarks/proxy.py [--db URL]

It runs `fanfold serve` in front of a scripted upstream. Each timed request goes to the upstream
directly and then through the proxy, and the difference is what is reported.
"""

import argparse
import http.client
import json
import re
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import fanfold
from support.fake_servers import chunk
from support.proxied import Upstream, logs, served
from support.talk import assistant, chatter, user

TURNS = 40
REPLY = "That is so."


class Instant(BaseHTTPRequestHandler):
    """Answers without parsing, so that a smaller prompt wins the proxy no time back."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(200, f"data: {json.dumps(chunk('stop', content=REPLY))}\n\ndata: [DONE]\n\n")

    def do_GET(self):
        self.answer(404, "")

    def answer(self, status, body):
        head = (
            f"HTTP/1.1 {status} \r\nContent-Type: text/event-stream\r\nContent-Length: {len(body)}"
        )
        self.wfile.write(f"{head}\r\n\r\n{body}".encode())


def connect(url):
    return http.client.HTTPConnection(url.removeprefix("http://"), timeout=300)


def post(connection, messages, key, stream=True):
    """Milliseconds to the body's first byte and to its last, and the body."""
    body = json.dumps({"model": "test", "messages": messages, "stream": stream}).encode()
    start = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, {"Authorization": f"Bearer {key}"})
    response = connection.getresponse()
    received = response.read(1)
    first = time.perf_counter()
    received += response.read()
    assert response.status == 200, received
    return (first - start) * 1000, (time.perf_counter() - start) * 1000, received


def overhead(label, proxy_url, upstream_url, length):
    said = [
        {"role": m["role"], "content": m["content"]}
        for m in chatter(length + 2 * TURNS, length, 30)
    ]
    history, key = said[:length], f"{label} {length}".replace(" ", "-")
    proxy, direct = connect(proxy_url), connect(upstream_url)
    opening, *_ = post(proxy, [*history, user("Hello.")], key)
    history += [user("Hello."), assistant(REPLY)]
    firsts, lasts = [], []
    for question in said[length::2]:
        history.append(question)
        baseline, proxied = post(direct, history, key), post(proxy, history, key)
        firsts.append(proxied[0] - baseline[0])
        lasts.append(proxied[1] - baseline[1])
        history.append(assistant(REPLY))
    size, worst = len(json.dumps(history)) // 1000, statistics.quantiles(firsts, n=20)[-1]
    print(
        f"| {label} | {length:,} | {size:,} kB | {statistics.median(firsts):.1f} ms "
        f"| {worst:.1f} ms | {statistics.median(lasts):.1f} ms | {opening / 1000:.2f} s |"
    )


def timing(db):
    upstream = ThreadingHTTPServer(("127.0.0.1", 0), Instant)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{upstream.server_port}"
    print(
        "| Prompt | Messages | Request | First byte | 95th percentile | Last byte | First sight |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for label, budget, lengths in (
        ("folded to 2,048", 2048, (250, 1000, 4000, 16_000)),
        ("folded to 4,096", 4096, (1000,)),
        ("folded to 8,192", 8192, (1000,)),
        ("unchanged", 1_000_000, (250, 1000, 4000)),
    ):
        options = ("--model", "openai:test", "--base-url", f"{url}/v1", "--budget", budget)
        with served("--db", db, *options) as proxy:
            for length in lengths:
                overhead(label, proxy, url, length)


def crowd(db, count=50, turns=12):
    """All share one key, one system prompt and one opening, and each outgrows its budget."""

    def guests(value):
        return set(re.findall(r"guest\d+", json.dumps(value)))

    def chat(number):
        connection, history = connect(proxy), [{"role": "system", "content": "Be brief."}]
        filler = (message["content"] for message in chatter(turns - 1, number, 40))
        for text in ("Hello.", *(f"I am guest{number}, and {more}" for more in filler)):
            history.append(user(text))
            *_, answer = post(connection, history, "crowd", stream=False)
            history.append(json.loads(answer)["choices"][0]["message"])
        return [message["content"] for message in history[1:]]

    with Upstream(default=lambda body: f"Hello {' '.join(guests(body))}") as upstream:
        upstream._server.socket.listen(count)
        options = ("--model", "openai:test", "--base-url", upstream.url, "--budget", 600)
        with served("--db", db, *options) as proxy, ThreadPoolExecutor(count) as pool:
            start = time.perf_counter()
            histories = list(pool.map(chat, range(count)))
            seconds = time.perf_counter() - start
    with fanfold.open(db) as store:
        logged = [log for log in logs(store) if guests(log)]
    print(
        f"\n{count} conversations at once: {len(upstream.requests)} requests in {seconds:.1f} s, "
        f"{sum('<ff:history' in str(body) for body in upstream.requests)} of them folded. "
        f"Prompts with another's text: {sum(len(guests(b)) > 1 for b in upstream.requests)}. "
        f"Logs equal to their client's history: {sum(log in histories for log in logged)} "
        f"of {len(logged)}."
    )


def memory(db, count=1000):
    """Each conversation outgrows its budget, and takes two turns. This reads Linux's /proc."""
    sizes = []
    with Upstream(default=REPLY) as upstream:
        options = ("--model", "openai:test", "--base-url", upstream.url, "--budget", 2048)
        with served("--db", db, *options) as proxy:
            server = Path("/proc/thread-self/children").read_text().split()[-1]
            for number in range(1, count + 1):
                said = [
                    {"role": m["role"], "content": m["content"]} for m in chatter(21, number, 300)
                ]
                for history in (said, [*said, assistant(REPLY), user("And the river?")]):
                    post(connect(proxy), history, f"memory-{number}")
                upstream.calls.clear()
                upstream.requests.clear()
                if number % (count // 4) == 0:
                    status = Path(f"/proc/{server}/status").read_text()
                    sizes.append(
                        f"{int(re.search(r'VmRSS:.(.*) kB', status)[1]) // 1000} MB at {number}"
                    )
    print(f"\nThe server's memory, by conversations: {', '.join(sizes)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="an empty store [default: a temporary SQLite file]")
    with tempfile.TemporaryDirectory() as folder:
        location = parser.parse_args().db or f"{folder}/proxy.db"
        timing(location)
        crowd(location)
        memory(location)
