"""Every Python example in the docs runs, and prints what the page says that it prints."""

import re
from itertools import takewhile
from pathlib import Path

import pytest

import fanfold

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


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
