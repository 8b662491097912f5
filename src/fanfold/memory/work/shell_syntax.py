"""A command line as the simple commands in it, each with its folder and what it writes to."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from fanfold.memory.work.effects import joined

if TYPE_CHECKING:
    from tree_sitter import Language, Node

UNKNOWN = "\0"
"""Stands in a word for whatever the shell would put there, such as a variable's value."""

_IN_SEQUENCE = ("program", "subshell", "compound_statement")
_STATEMENTS = frozenset(
    """command list pipeline redirected_statement subshell compound_statement negated_command
    if_statement for_statement c_style_for_statement while_statement case_statement test_command
    function_definition""".split()  # noqa: SIM905
)
_DEEPEST = 150


@dataclass
class Command:
    words: list[str]
    folder: str
    is_certain: bool
    """It runs if all before it succeed."""
    decides: bool
    """If it fails, so does the whole line."""
    is_filter: bool = False
    """It reads from a pipe."""
    targets: list[tuple[str, str]] = field(default_factory=list)
    """Each redirection of its output, such as ("2>", "errors.txt")."""
    document: str | None = None
    """Its here-document. One that the shell would expand ends with UNKNOWN."""


def commands_in(line: str, folder: str) -> list[Command] | None:
    """None if it is not a line that bash would take."""
    # Imported late, since most conversations have no commands.
    from tree_sitter import Parser

    root = Parser(_bash()).parse(line.encode(errors="replace")).root_node
    walk = _Walk(folder)
    walk.visit(root, certain=True, decides=True, depth=0)
    return None if root.has_error or walk.is_too_deep else walk.commands


@cache
def _bash() -> "Language":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


class _Walk:
    def __init__(self, folder: str) -> None:
        self.commands: list[Command] = []
        self.is_too_deep = False
        self._folder = folder

    def visit(self, node: "Node", certain: bool, decides: bool, depth: int) -> None:
        depth += 1
        if depth > _DEEPEST:
            self.is_too_deep = True
        elif node.type == "command":
            self._command(node, certain, decides, depth)
        elif node.type == "redirected_statement":
            self._redirected(node, certain, decides, depth)
        elif node.type in _IN_SEQUENCE:
            self._sequence(node, certain, decides, depth)
        elif node.type == "list":
            both = any(child.type == "&&" for child in node.children)
            for child in node.named_children:
                self.visit(child, certain and both, decides and both, depth)
        elif node.type == "pipeline":
            self._pipeline(node, certain, decides, depth)
        else:
            if node.type == "test_command":
                self.commands.append(Command(["test"], self._folder, certain, decides))
            for child in node.named_children:
                self.visit(child, False, False, depth)

    def _sequence(self, node: "Node", certain: bool, decides: bool, depth: int) -> None:
        folder = self._folder
        parts = [child for child in node.named_children if child.type != "comment"]
        for part in parts:
            waits = part.next_sibling is None or part.next_sibling.type != "&"
            self.visit(part, certain and waits, decides and waits and part == parts[-1], depth)
        if node.type == "subshell":
            self._folder = folder

    def _pipeline(self, node: "Node", certain: bool, decides: bool, depth: int) -> None:
        stages = node.named_children
        for stage in stages:
            first = len(self.commands)
            self.visit(stage, certain, decides and stage == stages[-1], depth)
            # After a here-document, the grammar starts a new pipeline at the pipe.
            if stage.prev_sibling and self.commands[first:]:
                self.commands[first].is_filter = True

    def _command(self, node: "Node", certain: bool, decides: bool, depth: int) -> None:
        said = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        for child in node.named_children:
            if b"$(" in (child.text or b"") or b"`" in (child.text or b""):
                self.visit(child, False, False, depth)
        words = [_value(word) for word in said]
        if words[:1] in (["cd"], ["pushd"]):
            known = len(words) == 2 and words[1] != "-"
            self._folder = joined(self._folder, words[1]) if known else UNKNOWN
        elif words:
            self.commands.append(command := Command(words, self._folder, certain, decides))
            for redirect in node.children_by_field_name("redirect"):
                _redirect(command, redirect)

    def _redirected(self, node: "Node", certain: bool, decides: bool, depth: int) -> None:
        redirects = node.children_by_field_name("redirect")
        # The grammar keeps the rest of a here-document's first line inside that redirection.
        rest = [c for r in redirects for c in r.named_children if c.type in _STATEMENTS]
        joins = {child.type for redirect in redirects for child in redirect.children}
        is_last = not rest or "&&" in joins
        known = len(self.commands)
        if body := node.child_by_field_name("body"):
            self.visit(body, certain, decides and is_last, depth)
        if len(self.commands) == known:
            self.commands.append(Command(["true"], self._folder, certain, decides))
        for redirect in redirects:
            _redirect(self.commands[-1], redirect)
        for statement in rest:
            follows = "||" not in joins
            self.visit(statement, certain and follows, decides and follows, depth)


def _redirect(command: Command, node: "Node") -> None:
    if node.type == "heredoc_redirect":
        parts = {child.type: _text(child) for child in node.children}
        is_quoted = parts.get("heredoc_start", "").startswith(("'", '"'))
        # The grammar leaves out the space and the empty lines that a document begins with.
        body = _text(node).partition("\n")[2].removesuffix(parts.get("heredoc_end", ""))
        is_exact = "<<-" not in parts and (is_quoted or not set(body) & set("$`\\"))
        command.document = body if is_exact else body + UNKNOWN
        for inner in node.children_by_field_name("redirect"):
            _redirect(command, inner)
    elif destinations := node.children_by_field_name("destination"):
        # Words after the target are arguments, which the grammar takes for more targets.
        command.words += map(_value, destinations[1:])
        sign = _text(node)[: destinations[0].start_byte - node.start_byte].strip()
        if ">" in sign and not (sign.endswith("&") or destinations[0].type == "number"):
            command.targets.append((sign, _value(destinations[0])))


def _text(node: "Node") -> str:
    return (node.text or b"").decode(errors="replace")


def _value(node: "Node") -> str:
    return "".join(_pieces(node))


def _pieces(node: "Node") -> Iterator[str]:
    if node.type in ("word", "number"):
        text = _text(node)
        yield text.replace("\\", "") + UNKNOWN * bool(set(text) & set("*?{"))
    elif node.type == "raw_string":
        yield _text(node)[1:-1]
    elif node.type == "string":
        is_plain = all(child.type == "string_content" for child in node.named_children)
        yield _text(node)[1:-1] + UNKNOWN * (not is_plain)
    elif node.type in ("concatenation", "command_name"):
        for child in node.children:
            yield from _pieces(child)
    else:
        yield _text(node) + UNKNOWN
