"""Run by scripts/check-wheel, with only an installed fanfold and what it declares that it needs."""

import re
import subprocess
import sys
import time
from importlib import resources
from pathlib import Path

import httpx2

import fanfold

SOURCE = Path(__file__).parents[2] / "src" / "fanfold"
COMMAND = Path(sys.executable).with_name("fanfold")
CLIENT = """
import os, httpx2
url, key = os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"]
body = {"model": "any", "max_tokens": 8, "messages": [{"role": "user", "content": "Say hello."}]}
headers = {"authorization": f"Bearer {key}"}
with httpx2.Client(headers=headers, trust_env=False, timeout=300) as http:
    answer = http.post(f"{url}/chat/completions", json=body).raise_for_status().json()
print(answer["choices"][0]["message"]["content"])
"""


def check_files():
    assert not Path(fanfold.__file__).is_relative_to(SOURCE), "this is the checkout's own fanfold"
    files = (p for p in SOURCE.rglob("*") if p.is_file() and "__pycache__" not in p.parts)
    names = (file.relative_to(SOURCE).as_posix() for file in files)
    missing = [name for name in names if not resources.files(fanfold).joinpath(name).is_file()]
    assert not missing, f"the package lacks {missing}"


def check_room(site):
    page = site.get("/").raise_for_status().text
    for link in re.findall(r'"(/static/[^"]+)"', page):
        site.get(link).raise_for_status()
    said = {"name": "Ann", "text": "@bot Say hello."}
    site.post("/api/rooms/lobby/messages", json=said).raise_for_status()
    deadline = time.monotonic() + 600  # The model may have to be downloaded.
    while len(messages := site.get("/api/rooms/lobby/messages").json()["messages"]) < 2:
        assert "failed" not in str(messages[0]["notice"]), messages[0]["notice"]
        assert time.monotonic() < deadline, "the model never answered"
        time.sleep(0.2)
    print(f"The installed room works. Its model said: {messages[1]['text']!r}")


def check_launch(model):
    """The client is a few lines of Python, which finds the proxy as an SDK would."""
    options = ["--db", "room.db", "--model", model]
    launch = [COMMAND, "launch", sys.executable, *options, "--", "-I", "-c", CLIENT]
    said = subprocess.run(launch, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    with fanfold.open("room.db") as store:
        assert store.conversations()[-1].message(2).text.strip() == said
    print(f"The installed launcher works. Its model said: {said!r}")


check_files()
assert all(getattr(fanfold, name) for name in fanfold.__all__)  # No SDK is installed here.
serve = ["serve", "--port", "0", "--db", "room.db", "--model", sys.argv[1], "--reply-tokens", "8"]
with subprocess.Popen([COMMAND, *serve], stdout=subprocess.PIPE, text=True) as server:
    try:
        url = re.search(r"http://[\d.:]+", server.stdout.readline())[0]
        with httpx2.Client(base_url=url, trust_env=False, timeout=60) as site:
            check_room(site)
    finally:
        server.terminate()
check_launch(sys.argv[1])
subprocess.run([COMMAND, "verify", "--db", "room.db"], check=True)
