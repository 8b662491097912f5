import gzip
import io
import json
import tracemalloc

import pytest

from fanfold.errors import InvalidInput
from fanfold.transcripts import read
from transcripts.files import jsonl, load, texts, user

WORDS = ["café", "a\u2028b\x85c", "你好" * 500, "last"]
MESSAGES = [user(word) for word in WORDS]
LAYOUTS = {
    "lines": jsonl(*MESSAGES),
    "array": json.dumps(MESSAGES, ensure_ascii=False),
    "indented": json.dumps(MESSAGES, ensure_ascii=False, indent=2),
    "run": json.dumps({"messages": MESSAGES}, indent=2),
    "runs": json.dumps([{"messages": MESSAGES[:2]}, {"messages": MESSAGES[2:]}], indent=2),
    "lines of runs": jsonl({"messages": MESSAGES[:2]}, MESSAGES[2:]),
    "one after another": "\n".join(json.dumps(message, indent=2) for message in MESSAGES),
    "irc": "".join(f"[10:00] <ann> {word}\n" for word in WORDS),
}
DAMAGE = {
    b'{"role": "user", "content": "cut o': "cut off",
    b'{"role": "user",': "cut off",
    b"\0" * 5000: "zero bytes",
    b'{"role": "user", "content": "caf\xe9"}': "not valid UTF-8",
    b"\xfd\xfc\x80\x81": "not valid UTF-8",
    b"some prose": "not valid JSON",
    b"42": "must be an object",
    b'{"role": "wizard", "content": "hi"}': "role must be",
    b'{"role": "user", "content": "hi", "at": "teatime"}': "not a time",
    b'{"role": "user", "content": ' + b"[" * 100_000: "nested too deeply",
    b'{"role": "user", "content": ' + b"9" * 5000 + b"}": "too many digits",
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_ordinary_variations_change_nothing(tmp_path, layout, encoding):
    for mark in ("", "\ufeff"):
        for line_end in ("\n", "\r\n", "\r", "\n \n\n"):
            content = (mark + LAYOUTS[layout].replace("\n", line_end)).encode(encoding)
            messages, problems = load(tmp_path, content)
            assert (texts(messages), problems) == (WORDS, [])


@pytest.mark.parametrize("damage", DAMAGE, ids=DAMAGE.values())
@pytest.mark.parametrize("line", [1, 3, 5])
def test_a_damaged_line_is_reported_and_the_rest_kept(tmp_path, damage, line):
    lines = jsonl(*MESSAGES).encode().splitlines()
    lines.insert(line - 1, damage)
    messages, [(number, cause)] = load(tmp_path, b"\n".join(lines), format="openai")
    assert (texts(messages), number) == (WORDS, line)
    assert DAMAGE[damage] in cause


@pytest.mark.parametrize(
    "lost", ["\0" * 99, '{"role": "us\0\0\0', '{"role": "user", "content": "c']
)
def test_a_record_that_follows_damage_on_its_line_is_recovered(tmp_path, lost):
    messages, problems = load(tmp_path, jsonl(user("a")) + lost + jsonl(user("b"), user("c")))
    assert texts(messages) == ["a", "b", "c"]
    assert [line for line, _ in problems] == [2]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("wrap", [list, lambda messages: [{"id": 1, "messages": messages}]])
def test_a_document_cut_anywhere_keeps_its_whole_messages(tmp_path, indent, wrap):
    whole = json.dumps(wrap([user(word, end=0) for word in ("a", 'b {"', "c")]), indent=indent)
    ends = [whole.index("}", at) for at in range(len(whole)) if whole.startswith('"end"', at)]
    for cut in range(ends[0] + 1, len(whole)):
        messages, problems = load(tmp_path, whole[:cut])
        assert texts(messages) == ["a", 'b {"', "c"][: sum(end < cut for end in ends)]
        assert [line for line, _ in problems] == [whole[:cut].rstrip().count("\n") + 1]


def test_each_fault_in_a_document_is_reported_at_its_line(tmp_path):
    lines = json.dumps([user(letter) for letter in "abcdefg"], indent=1).split("\n")
    lines[7] = '  "content": "b'
    lines[13] = "\0\0\0"
    lines[22] = '  "role": "wizard",'
    messages, problems = load(tmp_path, "\n".join(lines), format="openai")
    assert texts(messages) == list("aceg")
    assert [line for line, _ in problems] == [8, 14, 22]


def test_utf_16_cut_inside_a_character(tmp_path):
    messages, problems = load(tmp_path, jsonl(user("a"), user("b")).encode("utf-16")[:-9])
    assert (texts(messages), [line for line, _ in problems]) == (["a"], [2])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("\ufeff \r\n\n", "is empty"),
        ("Dear diary,\ntoday it rained.\n", "line 1: not valid JSON"),
        ('{"name": "left-pad"}', "holds no messages"),
        ("[]", "holds no messages"),
        (jsonl({"role": "wizard", "content": "hi"}), "line 1: a message's role"),
    ],
)
def test_an_unusable_file_names_the_cause_and_the_formats(tmp_path, content, cause):
    with pytest.raises(InvalidInput, match=f"{cause}.*chatgpt, claude-ai, claude-code, codex"):
        load(tmp_path, content)


def test_other_refusals(tmp_path):
    with pytest.raises(InvalidInput, match="No such file"):
        read(tmp_path / "missing", on_problem=print)
    with pytest.raises(InvalidInput, match="name one transcript file"):
        read(tmp_path, on_problem=print)
    with pytest.raises(InvalidInput, match="unpack it"):
        load(tmp_path, gzip.compress(LAYOUTS["lines"].encode()))
    with pytest.raises(InvalidInput, match="no format 'slack'"):
        load(tmp_path, LAYOUTS["lines"], format="slack")
    with pytest.raises(InvalidInput, match="holds no pi messages"):
        load(tmp_path, LAYOUTS["lines"], format="pi")


def test_pick_by_number_or_title(tmp_path):
    titles = ["Tea", "2024", "Same", "Same"]
    runs = jsonl(*({"title": title, "messages": [user(f"on {title}")]} for title in titles))
    for pick, expected in [(2, "on 2024"), ("1", "on Tea"), ("tea", "on Tea"), ("2024", "on 2024")]:
        assert texts(load(tmp_path, runs, pick=pick)[0]) == [expected]
    with pytest.raises(InvalidInput, match="3, 4 are all titled"):
        load(tmp_path, runs, pick="Same")
    with pytest.raises(InvalidInput, match=r"It holds 4: 1\. Tea; 2\. 2024"):
        load(tmp_path, runs, pick=0)


def test_standard_input(monkeypatch):
    piped = io.BytesIO(LAYOUTS["lines"].encode("utf-16"))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(piped))
    transcript = read("-", on_problem=pytest.fail)
    assert (transcript.format, texts(transcript)) == ("openai", WORDS)


@pytest.mark.parametrize("write", [json.dumps, lambda messages: jsonl(*messages)])
def test_progress_rises_to_the_size_of_the_file(tmp_path, write):
    content, steps = write([user("word " * 20)] * 1000), []
    load(tmp_path, content, on_progress=lambda done, total: steps.append(done / total))
    assert steps == sorted(steps)
    assert steps[0] < 0.2 < steps[len(steps) // 2] < 0.8 < steps[-1] == 1


@pytest.mark.parametrize("form", [jsonl(user("TEXT")), "[10:00] <ann> TEXT\n"])
def test_lines_are_streamed(tmp_path, form):
    path = tmp_path / "long"
    path.write_text(form.replace("TEXT", "word " * 200) * 4000)
    tracemalloc.start()
    count = sum(1 for _ in read(path, on_problem=pytest.fail))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert count == 4000
    assert peak < path.stat().st_size / 4


def test_the_text_of_an_unknown_kind_of_block_is_kept(tmp_path):
    message = {"role": "user", "content": [{"type": "input_text", "text": "Hello"}]}
    (path := tmp_path / "t").write_text(json.dumps({"type": "user", "message": message}))
    assert [m.text for m in read(path, on_problem=print)] == ["Hello"]
