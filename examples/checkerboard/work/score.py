"""Assembles draw.asm, runs it on an emulated 6502 and scores the screen.

A line holds a label, an instruction, `NAME = VALUE` or `.byte $A9, $01`. The score is the number of
right pixels, less a thousandth for each byte.
"""

import re
import sys
from pathlib import Path

from py65.assembler import Assembler
from py65.devices.mpu6502 import MPU
from py65.utils.addressing import AddressParser

START, SCREEN, SIDE = 0x0600, 0x0200, 16
MOST_INSTRUCTIONS = 100_000
UNDRAWN = 0xEE
WANTED = [(row + column) % 2 for row in range(SIDE) for column in range(SIDE)]
NAMES = {name for name, _ in MPU.disassemble}
INSTEAD = {"XOR": "EOR", "ADD": "ADC", "SUB": "SBC", "OR": "ORA", "SHR": "LSR", "SHL": "ASL"}


class Mistake(Exception):
    pass


def assemble(source):
    lines = [line.partition(";")[0].strip() for line in source.splitlines()]
    labels = dict.fromkeys(re.findall(r"^(\w+):", "\n".join(lines), re.MULTILINE), START)
    parser = AddressParser(radix=10, labels=labels)
    for last_pass in (False, True):
        code = []
        for number, line in enumerate(lines, 1):
            label, statement = re.fullmatch(r"(?:(\w+):)?\s*(.*)", line).groups()
            if label:
                parser.labels[label] = START + len(code)
            try:
                code += encode(statement, parser, START + len(code), last_pass)
            except (Mistake, KeyError, OverflowError, SyntaxError) as error:
                raise Mistake(f"line {number}, `{line}`: {explain(statement, error)}") from None
    return code


def encode(statement, parser, address, last_pass):
    statement = re.sub(r"\b0x", "$", re.sub(r"\s*,\s*", ",", statement))
    if not statement or re.match(r"\.?org\b|\*\s*=", statement, re.IGNORECASE):
        return []
    if constant := re.fullmatch(r"(\w+)\s*=\s*(\S+)", statement):
        parser.labels[constant[1]] = parser.number(constant[2])
        return []
    name, *operand = statement.split(None, 1)
    if name.lower() == ".byte":
        values = [parser.number(value) for value in "".join(operand).split(",")]
        if max(values) > 255:
            raise OverflowError
        return values
    code = Assembler(MPU(), parser).assemble(statement, address)
    is_branch = MPU.disassemble[code[0]][1] == "rel"
    if is_branch and last_pass and not -128 <= parser.number(operand[0]) - address - 2 <= 127:
        raise Mistake("the branch is too far; use JMP")
    return code


def explain(statement, error):
    name = statement.split()[0].upper()
    if name not in NAMES and name != ".BYTE" and "=" not in statement:
        return f"the 6502 has no {name}" + (f"; use {INSTEAD[name]}" if name in INSTEAD else "")
    if isinstance(error, KeyError):
        return "the operand must be a number (#1, $10, $0200,X) or a label that exists"
    if isinstance(error, OverflowError):
        return "the number is too big"
    return str(error) if isinstance(error, Mistake) else f"{name} cannot take that operand"


def run(code):
    """The screen, and what went wrong if the program did not reach BRK."""
    cpu = MPU(pc=START)
    cpu.memory[SCREEN : SCREEN + len(WANTED)] = [UNDRAWN] * len(WANTED)
    cpu.memory[START : START + len(code)] = code
    trouble = f"It never reached BRK in {MOST_INSTRUCTIONS} instructions: a loop does not end."
    for _ in range(MOST_INSTRUCTIONS):
        name = cpu.disassemble[cpu.memory[cpu.pc]][0]
        if name in ("BRK", "???") or (name == "RTS" and cpu.sp == 0xFF):
            trouble = f"It hit an illegal opcode at ${cpu.pc:04X}." if name == "???" else ""
            break
        cpu.step()
    return cpu.memory[SCREEN : SCREEN + len(WANTED)], trouble


def right(screen):
    return sum(pixel == wanted for pixel, wanted in zip(screen, WANTED, strict=True))


def feedback(screen):
    """The first row that is wrong, beside what it should be."""
    symbols = {0: "0", 1: "1", UNDRAWN: "."}
    for row in range(SIDE):
        got, wanted = (pixels[row * SIDE : (row + 1) * SIDE] for pixels in (screen, WANTED))
        if got != wanted:
            drawn = "".join(symbols.get(pixel, "?") for pixel in got)
            key = " (. is not drawn)" * ("." in drawn) + " (? is neither 0 nor 1)" * ("?" in drawn)
            return f"Row {row} is {drawn}{key} but should be {''.join(map(str, wanted))}."
    return "The checkerboard is right. Now use fewer bytes."


def main():
    try:
        code = assemble(Path(__file__).with_name("draw.asm").read_text("utf-8-sig", "replace"))
    except (Mistake, OSError) as error:
        sys.exit(f"draw.asm does not assemble: {error}")
    screen, trouble = run(code)
    print(f"{right(screen)}/256 pixels right, {len(code)} bytes.")
    print(*filter(None, [trouble, feedback(screen)]), sep="\n")
    if trouble:
        sys.exit(1)
    print(f"Score: {right(screen) - len(code) / 1000:.3f}")


if __name__ == "__main__":
    main()
