"""Python examples in the docs run and print what they say. Settings and commands are valid."""

import re
import shlex
import subprocess
import tomllib
from itertools import takewhile
from pathlib import Path

import click
import pytest

import fanfold
from fanfold.cli import main
from support.vendor import Vendor

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def vendor(monkeypatch):
    """Where the examples' SDK clients go."""
    with Vendor() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
        yield


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for code, printed in EXAMPLE.findall(page.read_text()):
        exec(compile(code, page.name, "exec"), names)
        output = capsys.readouterr().out
        assert not printed or output == printed


def blocks(language):
    fenced = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    found = ((page, block) for page in PAGES for block in fenced.findall(page.read_text()))
    return [pytest.param(block, id=page.name) for page, block in found]


def parsed(name, *arguments):
    """Parse a command line without running it."""
    with click.Context(main) as root:
        return main.commands[name].make_context(name, list(arguments), root).params


@pytest.mark.parametrize("block", blocks("toml"))
def test_settings_examples_load(block, tmp_path):
    settings = tomllib.loads(block)
    (path := tmp_path / "config.toml").write_text(block)
    if not {"model_providers", "project", "tool"} & settings.keys():  # Other programs' files.
        for name in [name for name in settings if name in main.commands] or ["chat"]:
            needed = [p for p in main.commands[name].params if isinstance(p, click.Argument)]
            parsed(name, "--config", str(path), *("claude" for p in needed if p.required))


@pytest.mark.parametrize("block", blocks("sh"))
def test_shell_examples_parse(block):
    subprocess.run(["bash", "-n"], input=block, text=True, check=True)
    command = re.compile(r"(?m)(?:^|\| )(?:\w+=\S* )*(?:fanfold|scripts/run) (\w.*)")
    for line in command.findall(block.replace("\\\n", " ")):
        words = shlex.split(line, comments=True)
        parsed(*takewhile(lambda word: word not in ("|", "<", ">", "&", "&&"), words))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_public_name_exists_and_is_documented():
    reference = (ROOT / "docs" / "library.md").read_text()
    # The engine's own methods of a conversation follow the public ones, from `log` on.
    methods = [*vars(fanfold.Store), *takewhile("log".__ne__, vars(fanfold.Conversation))]
    for name in fanfold.__all__:
        assert getattr(fanfold, name).__name__ == name
    assert [n for n in fanfold.__all__ + methods if n[0] != "_" and n not in reference] == []
