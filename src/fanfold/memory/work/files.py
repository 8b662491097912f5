"""A file's text, as far as reads and edits tell it. In doubt a line or its number is dropped."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from fanfold.memory.work.effects import Effect
from fanfold.memory.work.results import Part

_TELLING = 30
"""Characters. Any two places may both have a `return None`."""
_MOST_STRETCHES = 60


class Stretch(Struct, frozen=True, array_like=True):
    """Lines that follow one another in a file."""

    first: int
    """Its first line's number, or 0 if that is not known."""
    lines: tuple[str, ...]
    seen: tuple[int, ...]
    """For each line, the step that last showed or wrote it."""
    edited: tuple[int, ...]
    """For each line, the last edit that took it in, or 0."""
    is_ragged: bool = False
    """It is what an edit put in, so its first and last lines may be parts of lines."""

    @classmethod
    def of(cls, first: int, lines: Iterable[str], seen: int, edited: int = 0) -> "Stretch":
        held = tuple(lines)
        return cls(first, held, (seen,) * len(held), (edited,) * len(held))

    @property
    def stop(self) -> int:
        return self.first + len(self.lines)

    def part(self, start: int, stop: int | None = None) -> "Stretch":
        cut = slice(start, stop)
        first = self.first and self.first + start
        return Stretch(first, self.lines[cut], self.seen[cut], self.edited[cut], self.is_ragged)

    def then(self, *others: "Stretch") -> "Stretch":
        whole = self
        for other in others:
            lines, seen = whole.lines + other.lines, whole.seen + other.seen
            whole = replace(whole, lines=lines, seen=seen, edited=whole.edited + other.edited)
        return whole

    def without(self, places: set[int]) -> Iterator["Stretch"]:
        if not places:
            yield self
            return
        for is_cut, run in groupby(range(len(self.lines)), places.__contains__):
            kept = list(run)
            if not is_cut and any(self.lines[place].strip() for place in kept):
                yield self.part(kept[0], kept[-1] + 1)


class Text(Struct, frozen=True, array_like=True):
    stretches: tuple[Stretch, ...] = ()
    is_whole: bool = False

    @classmethod
    def written(cls, content: str, step: int) -> "Text":
        lines = content.removesuffix("\n").split("\n")
        return cls((Stretch.of(1, lines, step),) if content else (), is_whole=True)

    def holds(self, text: str) -> bool:
        """Whether it surely has some of this text, so that both may be of one file."""
        known = {line.strip() for stretch in self.stretches for line in stretch.lines}
        lines = {line.strip() for line in text.split("\n")}
        shared = sum(map(len, lines & known))
        return shared >= _TELLING and shared * 2 >= min(sum(map(len, lines)), sum(map(len, known)))

    def after_showing(self, parts: list[Part], step: int, *, is_whole: bool) -> "Text":
        edits = {
            line: edit
            for stretch in self.stretches
            if any(stretch.edited)
            for line, edit in zip(stretch.lines, stretch.edited, strict=True)
            if edit and len(line.strip()) > 8
        }
        text = Text() if is_whole else self
        for part in parts:
            new = Stretch.of(part.first, part.lines, step)
            if edits:
                new = replace(new, edited=tuple(edits.get(line, 0) for line in new.lines))
            text = text._with(new)
        return replace(text, is_whole=True) if is_whole else text

    def _with(self, new: Stretch) -> "Text":
        if not new.first:
            new = replace(new, first=self._number_of(new))
        kept: list[Stretch] = []
        merged, runs = new, None
        for old in self.stretches:
            if not (old.first and new.first):
                runs = runs or _runs_of(new.lines)
                kept += old.without(_repeated(old, new, runs))
            elif old.stop < new.first or new.stop < old.first:
                kept.append(old)
            elif _agree(old, new):
                head = old.part(0, max(0, merged.first - old.first))
                tail = old.part(max(0, merged.stop - old.first))
                merged = head.then(merged, tail) if head.lines else merged.then(tail)
            else:  # Something else has changed the file.
                return Text((new,))
        end = max((old.stop for old in self.stretches), default=0)
        if self.is_whole and not (new.first and new.stop <= end + 1):  # It is not as it was known.
            return Text((new,))
        return _ordered([*kept, merged], self.is_whole)

    def _number_of(self, new: Stretch) -> int:
        """Where it begins, if it stands just once in the lines whose numbers are known."""
        if sum(len(line.strip()) for line in new.lines) < _TELLING:
            return 0
        text = "\n".join(["", *new.lines, ""])
        found = [
            stretch.first + whole.count("\n", 0, start)
            for stretch in self.stretches
            if stretch.first
            for whole in ["\n".join(["", *stretch.lines, ""])]
            for start in _occurrences(whole, text)
        ]
        return found[0] if len(found) == 1 else 0

    def after_edit(self, edit: Effect, step: int) -> "Text":
        """An edit is applied only if it surely ran, and fits one place."""
        if edit.kind == "edited" and edit.everywhere:
            return self._replaced_everywhere(edit, step)
        places = [(s, start) for s in self.stretches for start in _places(s, edit)]
        # A hunk goes to the first place that it fits, and that may be among the unknown lines.
        is_sure = edit.after is None or self.is_whole or len(edit.old.strip()) >= _TELLING
        if edit.kind == "edited" and len(places) == 1 and is_sure:
            target, start = places[0]
            spliced = _spliced(target, start, edit, step)
            moves = _lines_added(edit)
            others = (s for s in self.stretches if s is not target)
            kept = [
                _moved(part, target, moves) for s in others for part in _apart_from(s, edit, target)
            ]
            return _ordered([*kept, spliced], self.is_whole)
        if self.is_whole and not places:  # It matched loosely, or the file was not as it is known.
            kept = []
        else:
            moves = _lines_added(edit) if edit.kind == "edited" else 1
            parts = (part for s in self.stretches for part in _apart_from(s, edit, None))
            kept = [_moved(part, None, moves) for part in parts]
        if edit.kind == "edited" and edit.new.strip():
            new = Stretch.of(0, edit.new.strip("\n").split("\n"), step, step)
            kept.append(replace(new, is_ragged=edit.after is None))
        return _ordered(kept, is_whole=False)

    def _replaced_everywhere(self, edit: Effect, step: int) -> "Text":
        if "\n" in edit.old + edit.new and not self.is_whole:
            return self.after_edit(edit.doubted(), step)
        changed = []
        for stretch in self.stretches:
            whole, end = "\n".join(stretch.lines) + "\n", 0
            starts = []
            for start in _occurrences(whole, edit.old):
                if start >= end:
                    starts.append(start)
                    end = start + len(edit.old)
            for start in reversed(starts):
                stretch = _spliced(stretch, start, edit, step)
            changed.append(stretch)
        is_missed = self.is_whole and changed == list(self.stretches)
        return Text() if is_missed else _ordered(changed, self.is_whole)


def _ordered(stretches: list[Stretch], is_whole: bool) -> Text:
    held = [stretch for stretch in stretches if stretch.lines]
    if len(held) > _MOST_STRETCHES:
        held = sorted(held, key=lambda stretch: max(stretch.seen))[-_MOST_STRETCHES:]
    return Text(tuple(sorted(held, key=lambda s: (not s.first, s.first))), is_whole)


def _agree(one: Stretch, other: Stretch) -> bool:
    """Some tools drop the spaces at the end of a line."""
    start = max(one.first, other.first)
    pairs = zip(one.lines[start - one.first :], other.lines[start - other.first :], strict=False)
    return all(a == b or a.rstrip() == b.rstrip() for a, b in pairs)


def _runs_of(lines: tuple[str, ...]) -> set[tuple[str, ...]]:
    return set(zip(lines, lines[1:], lines[2:], strict=False))


def _repeated(old: Stretch, new: Stretch, runs: set[tuple[str, ...]]) -> set[int]:
    """The places of the old lines that are shown again, where numbers cannot tell."""
    if len(old.lines) < 3:
        is_held = "\n".join(old.lines) in "\n".join(new.lines)
        return set(range(len(old.lines))) if is_held else set()
    threes = enumerate(zip(old.lines, old.lines[1:], old.lines[2:], strict=False))
    return {
        at + i
        for at, run in threes
        if run in runs and sum(map(len, run)) >= _TELLING
        for i in range(3)
    }


def _occurrences(whole: str, text: str) -> Iterator[int]:
    start = -1
    while (start := whole.find(text, start + 1)) >= 0:
        yield start


def _places(stretch: Stretch, edit: Effect) -> list[int]:
    """The offsets at which an edit's old text stands."""
    whole = "\n".join(stretch.lines) + "\n"
    if edit.after is None:
        return list(_occurrences(whole, edit.old))
    starts = list(_occurrences(f"\n{whole}", f"\n{edit.old}\n"))
    if edit.after and len(starts) > 1:
        anchors = [line for line in stretch.lines if line.strip() == edit.after]
        if len(anchors) == 1:
            anchor = f"\n{whole}".index(f"\n{anchors[0]}\n")
            return [start for start in starts if start > anchor][:1] or starts
    return starts


def _spliced(stretch: Stretch, start: int, edit: Effect, step: int) -> Stretch:
    whole, stop = "\n".join(stretch.lines) + "\n", start + len(edit.old)
    if edit.after is not None and not edit.new:  # Its lines go, with their line break.
        stop += 1
    first, last = whole.count("\n", 0, start), whole.count("\n", 0, stop - 1)
    # With its line break taken out, a line joins the next.
    last += whole[stop - 1] == "\n" and not f"\n{whole[:start]}{edit.new}".endswith("\n")
    head = whole[whole.rfind("\n", 0, start) + 1 : start]
    held = "".join(f"{line}\n" for line in stretch.lines[first : last + 1])
    written = head + edit.new + held[len(head) + stop - start :]
    new = Stretch.of(0, written.split("\n")[:-1], step, step)
    return stretch.part(0, first).then(new, stretch.part(last + 1))


def _apart_from(stretch: Stretch, edit: Effect, target: Stretch | None) -> Iterator[Stretch]:
    """What is left without every line that the edit may have taken in."""
    if target and target.first and stretch.first:
        yield stretch
        return
    old = [line.strip() for line in edit.old.split("\n")]
    lines, last = [line.strip() for line in stretch.lines], len(old) - 1
    edges = (0, len(lines) - 1) if stretch.is_ragged else ()

    def matches(at: int, index: int) -> bool:
        if at in edges and lines[at] in old[index]:
            return True
        return old[index] in lines[at] if index in (0, last) else old[index] == lines[at]

    cut: set[int] = set()
    for shift in range(-last, len(lines)):
        overlap = range(max(0, shift), min(len(lines), shift + last + 1))
        if all(matches(at, at - shift) for at in overlap):
            cut.update(overlap)
    yield from stretch.without(cut)


def _lines_added(edit: Effect) -> int:
    return edit.new.count("\n") - edit.old.count("\n") - (edit.after is not None and not edit.new)


def _moved(stretch: Stretch, target: Stretch | None, lines: int) -> Stretch:
    """After an edit in the target, or in an unknown place, that added so many lines."""
    if not lines or stretch.first <= 1:
        return stretch
    if not (target and target.first):
        return replace(stretch, first=0)
    return (
        replace(stretch, first=stretch.first + lines) if stretch.first > target.first else stretch
    )
