"""The examples can be solved with the agent's own tools, in the sandbox."""

import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from fanfold.agent.scores import value_of
from fanfold.agent.tools.files import Files
from fanfold.agent.tools.shell import Shell
from fanfold.sandbox.confinement import Sandbox

EXAMPLES = Path(__file__).parents[2] / "examples"
REPAIRS = {"price + quantity": "price * quantity", "amount + a": "amount - a", "> 5": ">= 5"}


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)  # It has py65.

    def copy(name):
        sandbox = Sandbox(shutil.copytree(EXAMPLES / name / "work", tmp_path / name))
        return Shell(stack.enter_context(sandbox)).bash, Files(sandbox)

    with ExitStack() as stack:
        yield copy


def test_the_repair(start):
    bash, files = start("repair")
    for left, (old, new) in zip((3, 2, 1), REPAIRS.items(), strict=True):
        assert f"{left} of 7 tests failed" in bash("python test_shop.py").text
        files.edit("shop.py", old, new)
    assert bash("python test_shop.py").text == "All tests pass\n"


def test_the_checkerboard(start):
    bash, files = start("checkerboard")
    assert bash("python score.py").text in (EXAMPLES / "README.md").read_text()
    assert value_of(bash("python score.py")) == 127.989
    first = files.text("draw.asm")
    solution = "STX $10\nTXA\nLSR\nlsr a\nLSR A\n.byte $4A\nEOR 0x10\nAND #1"
    for attempt, said in [
        ("XOR #1", "line 3, `XOR #1`: the 6502 has no XOR; use EOR"),
        ("LDA X", "must be a number"),
        ("STA #1", "STA cannot take that operand"),
        ("JMP loop", "a loop does not end.\nRow 0 is ................ (. is not drawn)"),
        ("TXA\nAND #1", "Row 1 is 0101010101010101 but should be 1010101010101010"),
        (f"JMP on\non: {solution}", "256/256 pixels right, 23 bytes"),
        (solution, "Score: 255.980"),
    ]:
        files.write("draw.asm", first.replace("LDA #1", attempt))
        assert said in bash("python score.py").text
