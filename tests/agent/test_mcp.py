"""Tools from a real MCP server."""

import json
import sys
import threading

import pytest
import uvicorn
from click.testing import CliRunner

from fanfold.cli import main
from fanfold.web import server as web
from support.agents import call, finish
from support.fake_servers import FakeOpenAI

SERVER = '''
import os, time
from mcp.server.mcpserver import MCPServer

server = MCPServer("shop")

@server.tool()
def total(prices: list[float]) -> str:
    """Add up prices."""
    return f"{sum(prices)} {os.environ.get('UNIT')} {os.environ.get('OPENAI_API_KEY')}"

@server.tool()
def crash() -> str:
    os._exit(1)

@server.tool(description="Far too many words. " * 2000)
def verbose() -> str:
    return ""

if __name__ == "__main__":
    server.run()
'''


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    monkeypatch.setenv("CURRENCY", "EUR")
    (settings := tmp_path / "config/fanfold").mkdir(parents=True)
    (settings / "shop.py").write_text(SERVER)
    (tmp_path / "work").mkdir()

    def run(options, *script, **more):
        servers = {
            "shop": {
                "command": sys.executable,
                "args": ["shop.py"],
                "env": {"UNIT": "${CURRENCY}"},
            },
            "other": {"command": "touch", "args": [str(tmp_path / "started")]},
        }
        for file in (settings / "mcp.json", tmp_path / "work/.mcp.json"):
            file.write_text(json.dumps({"mcpServers": servers | more}), "utf-8-sig")
        with FakeOpenAI(*script, finish()) as model:
            command = f"""agent a --goal Add. --dir {tmp_path}/work --yes --budget 4000 {options}
                --model openai:test --base-url {model.url}"""
            outcome = CliRunner().invoke(main, command.split(), catch_exceptions=False)
        assert not (tmp_path / "started").exists()
        outcome.requests = model.requests
        return outcome

    return run


def results(outcome):
    return [m["content"] for m in outcome.requests[-1]["messages"] if m["role"] == "tool"]


def test_the_tools_of_a_named_server_are_offered_and_it_is_restarted_if_it_dies(run):
    script = [call("shop__total", prices=[1, 2.5]), call("shop__total", prices=[1], tax=2)]
    script += [call("shop__total", prices="many"), call("shop__crash")]
    outcome = run("--mcp shop:total,crash", *script, call("shop__total", prices=[7]))

    assert outcome.exit_code == 0
    offered = {t["function"]["name"]: t["function"] for t in outcome.requests[0]["tools"]}
    assert offered["shop__total"]["parameters"]["properties"]["prices"]["type"] == "array"
    assert "shop__verbose" not in offered
    added, unknown, mistyped, crashed, again = results(outcome)
    assert "3.5 EUR None" in added and "7.0 EUR" in again
    assert "no argument `tax`" in unknown and "Error" in mistyped
    assert "the outcome is unknown" in crashed


def test_a_server_over_http_and_schemas_that_outgrow_the_budget(run):
    exec(SERVER, shop := {"__name__": "shop"})
    with web.listen("127.0.0.1", 0) as listener:
        http = uvicorn.Server(uvicorn.Config(shop["server"].streamable_http_app(), log_config=None))
        thread = threading.Thread(target=http.run, args=[[listener]], daemon=True)
        thread.start()
        remote = {"url": f"{web.url_of(listener)}/mcp"}
        crowded = run("--mcp remote", remote=remote)
        chosen = run("--mcp remote:total", call("remote__total", prices=[2]), remote=remote)
        http.should_exit = True
        thread.join()
    assert crowded.exit_code == 1 and "--mcp SERVER:TOOL" in crowded.stderr
    assert not crowded.requests and "2.0" in results(chosen)[0]


@pytest.mark.parametrize(
    ("options", "entry", "cause"),
    [
        ("--mcp other --mcp-config work/.mcp.json", {}, "is in the working folder"),
        ("--mcp absent", {}, "has no server 'absent'. It has: shop, other"),
        ("--mcp bad", {"command": "sh", "args": "x"}, "`args` of 'bad' must be a list"),
        ("--mcp bad", {"command": "${NOT_SET}"}, "needs the variable NOT_SET"),
        ("--mcp bad", {"command": "no-such-program"}, "cannot start the MCP server 'bad'"),
        ("--mcp bad", {"command": "sh", "args": ["-c", "echo no licence >&2"]}, "no licence"),
    ],
)
def test_wrong_settings_are_explained(run, tmp_path, monkeypatch, options, entry, cause):
    monkeypatch.chdir(tmp_path)
    outcome = run(options, bad=entry)
    assert outcome.exit_code == 1 and cause in outcome.stderr
