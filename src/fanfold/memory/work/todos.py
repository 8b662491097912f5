"""The model's to-do list, whether it is set whole or built call by call."""

import json
import re
from typing import Any, NamedTuple

from fanfold.memory.work.steps import Step

_TEXT_KEYS = ("content", "step", "description", "title", "text", "subject")
_MOST_TASKS = 100


class TodoList(NamedTuple):
    call: int
    text: str


class Task(NamedTuple):
    step: int
    """The last that changed it."""
    status: str
    subject: str
    description: str


def list_in(step: Step) -> TodoList | None:
    if (items := step.todos) is None:
        return None
    text = "\n".join(map(_line, items)) if isinstance(items, list) else _line(items)
    return TodoList(step.call.message, text.strip())


def _line(item: Any) -> str:
    if isinstance(item, dict) and (key := next((k for k in _TEXT_KEYS if item.get(k)), None)):
        return f"[{item.get('status', ' ')}] {item[key]}"
    return item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)


def update(tasks: dict[str, Task], step: Step) -> None:
    if step.kind != "task" or step.result is None:
        return
    given = step.arguments
    created = re.search(r"#(\w+)", step.output.text[:100])
    name = str(given.get("taskId") or given.get("task_id") or (created[1] if created else step.id))
    before = tasks.get(name, Task(0, "pending", "", ""))
    changed = {key: str(given[key]) for key in Task._fields[1:] if given.get(key)}
    tasks[name] = before._replace(step=step.id, **changed)
    if tasks[name].status == "deleted":
        del tasks[name]
    elif len(tasks) > _MOST_TASKS:
        done = (key for key, task in tasks.items() if task.status == "completed")
        del tasks[next(done, next(iter(tasks)))]
