"""Small transcript files for tests."""

import json

from fanfold.transcripts import read


def jsonl(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def load(folder, content, name="transcript", **options):
    """Write a file and read it, giving its messages and its problems as (line, cause)."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    problems = []
    messages = list(read(path, on_problem=problems.append, **options))
    return messages, [(problem.line, problem.cause) for problem in problems]


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def texts(messages):
    return [message.text for message in messages]
