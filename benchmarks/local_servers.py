"""On a real llama.cpp and a real Ollama: how full the window gets, and the wait after a fold.

Both must be on PATH. They run SmolLM2-135M. Each turn is a question, a read of the next lines of a
source file, and the model's real reply. The person then reads until the server is idle.
"""

import argparse
import inspect
import json
import sys
import tempfile
import time
from importlib import resources
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import httpx2
import openai

import fanfold
from fanfold.models import load
from fanfold.models.weights import find
from fanfold.proxy import Proxy
from harness import heading, row
from support.model_servers import MODEL, llama_server, ollama_server
from support.proxied import listening
from support.talk import assistant, result, user

LINES, REPLY, THREADS = 22, 32, 2


def step(number: int) -> list[dict]:
    lines = inspect.getsource(argparse).splitlines()[200 + number * LINES :][:LINES]
    function = {"name": "read_file", "arguments": json.dumps({"path": f"part{number}.py"})}
    return [
        user(f"What does part {number} do?"),
        assistant(
            None, tool_calls=[{"id": f"c{number}", "type": "function", "function": function}]
        ),
        result(f"c{number}", "\n".join(lines)),
    ]


def measure(kind: str, url: str, turns: int, *, fold_ahead: bool) -> None:
    history, waits, sizes, reading = [], [], [], []
    with (
        fanfold.open(":memory:") as store,
        load(f"{kind}:tiny", base_url=url, reply_tokens=REPLY, fold_ahead=fold_ahead) as model,
        listening(proxy := Proxy(store, model)) as address,
        httpx2.Client(trust_env=False, timeout=600) as http,
    ):
        client = openai.OpenAI(base_url=f"{address}/v1", api_key="fanfold", http_client=http)
        for number in range(turns):
            history += step(number)
            asked = {"model": "any", "messages": history, "max_tokens": REPLY}
            started, text = time.monotonic(), ""
            usage = {"include_usage": True}
            for chunk in client.chat.completions.create(**asked, stream=True, stream_options=usage):
                piece = "".join(choice.delta.content or "" for choice in chunk.choices)
                waits += [time.monotonic() - started] if piece and not text else []
                sizes += [chunk.usage.prompt_tokens] if chunk.usage else []
                text += piece
            history.append(assistant(text))
            started = time.monotonic()
            while proxy.idle.job:
                time.sleep(0.02)
            reading.append(time.monotonic() - started)
        (chat,) = store.conversations()
        replies = [m.id for m in chat if m.role == "assistant" and not m.tool_calls]
        prompts = (chat.receipt(reply).prompt for reply in replies)
        records = [[s.id for s in prompt.segments if s.kind == "record"] for prompt in prompts]
    changes = list(zip(waits[1:], records[:-1], records[1:], strict=True))
    folded = [wait for wait, before, after in changes if before != after]
    others = [wait for wait, before, after in changes if before == after]
    seconds = (median(others), median(folded), max(folded), max(reading))
    row(
        f"{kind}, {'folding ahead' if fold_ahead else 'not'}",
        f"{max(sizes):,}",
        str(len(folded)),
        *(f"{value:.1f}" for value in seconds),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--window", type=int, default=4096)
    parser.add_argument("--turns", type=int, default=30)
    given = parser.parse_args()
    weights = find(MODEL, lambda progress: None).path
    template = resources.files("fanfold.models") / "chatml.jinja"
    heading(
        f"Window of {given.window:,}",
        *("Largest prompt", "Folds", "First token, s", "After a fold", "At worst", "Longest read"),
    )
    with tempfile.TemporaryDirectory() as home:
        servers = {
            "llamacpp": llama_server(weights, template, given.window, THREADS),
            "ollama": ollama_server(weights, Path(home), given.window, THREADS),
        }
        for kind, server in servers.items():
            with server as url:
                for fold_ahead in (False, True):
                    measure(kind, url, given.turns, fold_ahead=fold_ahead)


if __name__ == "__main__":
    main()
