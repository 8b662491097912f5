"""Real edits and commands in a real folder. The folder contradicts nothing that a record says."""

import random
import re
import subprocess

import pytest

from support.talk import segments
from support.work import Work

NAMES = ("a.py", "b.py", "lib/a.py", "lib/c.py")
DENIED = "The user doesn't want to proceed with this tool use."


class Folder:
    """A client's tools. One client gives each command's status, and the other only a failure's."""

    def __init__(self, root, work, seed):
        self.root, self.work, self.rng = root, work, random.Random(seed)
        self.gives_status = seed % 2
        self.fresh = (f"    value_{number} = compute({number})" for number in range(10**6))
        self.statuses, self.written = {}, set()
        (root / "lib").mkdir()
        for name in NAMES:
            (root / name).write_text(self.lines(30) + "\n")

    def lines(self, count):
        common = ("", "    return None", "}", "    check(value, strictly)")
        drawn = (
            self.rng.choice(common) if self.rng.random() < 0.4 else next(self.fresh)
            for _ in range(count)
        )
        return "\n".join([next(self.fresh), *drawn])

    def stamps(self):
        return {str(p.relative_to(self.root)): p.read_text() for p in self.root.rglob("*.*")}

    def step(self):
        name, before = self.rng.choice(NAMES), self.stamps()
        tools = [self.read, self.read, self.edit, self.edit, self.edit, self.patch, self.bash]
        self.rng.choice([*tools, self.bash] if name in before else [self.write, self.bash])(name)
        after = self.stamps()
        self.written |= {n for n in {*before, *after} if before.get(n) != after.get(n)}

    def span(self, name):
        lines = (self.root / name).read_text().removesuffix("\n").split("\n")
        start = self.rng.randrange(len(lines))
        return lines, start, min(len(lines), start + self.rng.randint(1, 9))

    def read(self, name):
        lines, start, stop = self.span(name)
        part = {"offset": start + 1, "limit": stop - start} if self.rng.random() < 0.7 else {}
        shown = list(enumerate(lines, 1))[slice(start, stop) if part else slice(None)]
        text = "\n".join(f"{number:6}→{line}" for number, line in shown)
        self.work.step("Read", text, file_path=name, **part)

    def write(self, name):
        (self.root / name).write_text(content := self.lines(20) + "\n")
        self.work.step("Write", "File created successfully.", file_path=name, content=content)

    def edit(self, name):
        lines, start, stop = self.span(name)
        text, old, new = (self.root / name).read_text(), "\n".join(lines[start:stop]), self.lines(2)
        everywhere = self.rng.random() < 0.15
        if everywhere:
            old, new = self.rng.choice([("compute", "compute_more"), ("None\n}", "0\n\n}")])
        elif self.rng.random() < 0.2:
            old, new = old.strip(), self.rng.choice(["", new.strip()])
        given = {"file_path": name, "old_string": old, "new_string": new, "replace_all": everywhere}
        if self.rng.random() < 0.1:
            self.work.step("Edit", DENIED, is_error=True, **given)
        elif not old.strip() or old not in text or (text.count(old) > 1 and not everywhere):
            self.work.step("Edit", self.rng.choice(["No match found.", "Geht nicht."]), **given)
        else:
            (self.root / name).write_text(text.replace(old, new))
            self.work.step("Edit", self.rng.choice(["Edited."] * 5 + ["Erledigt."]), **given)

    def patch(self, name):
        """A hunk goes to the first place that it fits."""
        lines, start, stop = self.span(name)
        old, new = lines[start:stop], self.lines(1).split("\n")
        hunk = [f" {old[0]}", *(f"-{line}" for line in old[1:]), *(f"+{line}" for line in new)]
        patch = "\n".join(
            ["*** Begin Patch", f"*** Update File: {name}", "@@", *hunk, "*** End Patch"]
        )
        start = next(i for i in range(len(lines)) if lines[i : i + len(old)] == old)
        lines[start + 1 : start + len(old)] = new
        (self.root / name).write_text("\n".join(lines) + "\n")
        self.work.step("apply_patch", "Success. Updated the following files:", input=patch)

    def bash(self, name):
        folder, _, name = name.rpartition("/") if self.rng.random() < 0.5 else ("", "", name)
        line = next(self.fresh)
        command = self.rng.choice(
            [
                *(f"cat {name}", f"sed -n 4,12p {name}", f"tail -n 5 {name}", f"cat -n {name}"),
                *(f"sed -i s/value/worth/ {name}", f"echo '{line}' >> {name}", f"rm {name}"),
                *(f"false && rm {name}", f"true || rm {name}", f"rm {name} 2>/dev/null; true"),
                *(f"cp {name} copy.py", f"mv copy.py {name}", f"sort -o {name} {name}"),
                f"cat > {name} <<'E'\n\n{self.lines(9)}\nE",
                f"cat > {name} <<E && false\n{line} $HOME\nE",
                f"(cd lib && echo '{line}' > a.py); ls",
                f"for f in *.py; do echo '{line}' >> $f; done",
                "grep -l value *.py | xargs sed -i 1d",
                f"awk 'NR > 2' {name} | tee out.txt | head -1 && test -s missing",
            ]
        )
        given = {"command": command, "workdir": folder}
        if self.rng.random() < 0.1:
            self.work.step("Bash", DENIED, is_error=True, **given)
            return
        ran = subprocess.run(
            ["bash", "-c", command], cwd=self.root / folder, text=True, capture_output=True
        )
        header = f"Exit code: {ran.returncode}\nOutput:\n" * bool(
            self.gives_status or ran.returncode
        )
        self.work.step("Bash", header + ran.stdout + ran.stderr, **given)
        self.statuses[self.work.chat.status().messages] = ran.returncode

    def check(self, record):
        files, lists = self.stamps(), re.findall(r"(?m)^(Files .*):\n((?:[\w./]+\n)*)", record)
        listed = {heading.split(",")[0]: set(names.split()) for heading, names in lists}
        assert not listed.get("Files removed", set()) & set(files)
        assert not listed.get("Files that a call failed to change", set()) & self.written
        assert listed.get("Files changed", set()) <= self.written
        for step, how in re.findall(r"(?m)^#(\d+) .*` (succeeded|failed)", record):
            assert bool(self.statuses.get(int(step), 1)) == (how == "failed"), step
        checked = 0
        for name, block in re.findall(r"(?s)<ff:file (\S+)>\n(.*?)</ff:file>", record):
            for first, text in re.findall(r"(?s)<ff:lines (\d*)\S*>\n(.*?)(?=<ff:|\Z)", block):
                held = files[name].removesuffix("\n").split("\n")[int(first or 1) - 1 :]
                whole = "\n".join(held) + "\n"
                assert whole.startswith(text) if first else text[:-1] in whole, (
                    name,
                    first,
                    text,
                    files[name],
                )
                checked += 1
        return checked


@pytest.mark.parametrize("seed", range(30))
def test_the_folder_contradicts_nothing_in_the_record(sqlite, tmp_path, seed):
    work = Work(sqlite, budget=3000, layout="fill")
    folder, checked = Folder(tmp_path, work, seed), 0
    for _ in range(8):
        for _ in range(10):
            folder.step()
        work.step("grep", "match " * 400, pattern="x")
        work.fold()
        checked += folder.check(segments(work.chat.prompt(), "record")[0].text)
    assert checked
