"""What each client calls its tools and their arguments. Others are known by their arguments."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from fanfold.message import Json

Kind = Literal[
    "read", "write", "edit", "remove", "search", "command", "script", "job", "todos", "task",
    "mode", "plan", "report", "question", "agent", "skill", "other",
]  # fmt: skip

# In lower case. OpenHands has one tool for files, whose `command` stands for its name.
_TOOLS: dict[Kind, str] = {
    "read": "read read_file read_file_range view view_file open_file",
    "write": "write write_file write_to_file create create_file create_new_file",
    "edit": "edit multiedit multi_edit edit_file edit_existing_file notebookedit notebook_edit "
    "apply_patch patch replace replace_in_file apply_diff search_replace str_replace insert "
    "undo_edit single_find_and_replace",
    "remove": "delete_path delete_file",
    "search": "ls tree lsp toolsearch codesearch read_message read_many_files fanfold_recall "
    "todoread tasklist taskget think",
    "command": "bash shell shell_command local_shell exec_command execute_command execute_bash "
    "run_shell_command run_terminal_command terminal",
    "job": "wait write_stdin read_bash stop_bash taskoutput taskstop bashoutput killshell "
    "job_output job_kill read_command_output process",
    "todos": "todowrite todo_write todo todos update_plan update_todo_list task_tracker "
    "write_todos checklist",
    "task": "taskcreate taskupdate task_create task_update",
    "mode": "enterplanmode enter_plan_mode",
    "plan": "exitplanmode exit_plan_mode",
    "report": "attempt_completion plan_mode_respond",
    "question": "askuserquestion ask_user ask_user_question ask_followup_question question "
    "request_user_input",
    "agent": "agent task new_task spawn_agent delegate_task",
    "skill": "skill skills load_skill use_skill activate_skill read_skill skill_view",
}
_ARGUMENTS = {
    "path": "file_path filePath filepath path absolutePath absolute_path target_file "
    "notebook_path filename file",
    "content": "content file_text contents",
    "old": "old_string oldString oldText old_text old_str old search before",
    "new": "new_string newString newText new_text new_str new replace after",
    "everywhere": "replace_all replaceAll allow_multiple expected_replacements",
    "patch": "patch patchText diff input",
    "first": "offset start_line startLine view_range",
    "range": "offset limit view_range start_line end_line startLine endLine line_range lines page",
    "command": "command cmd",
    "folder": "workdir cwd directory dir_path working_dir cd",
    "background": "run_in_background is_background background",
    "todos": "todos task_list task_progress checklist",
    "query": "pattern regex query glob",
}
_KINDS = {name: kind for kind, names in _TOOLS.items() for name in names.split()}
_NAMES = {role: names.split() for role, names in _ARGUMENTS.items()}
_ESSENTIAL = (
    "read", "write", "edit", "remove", "command", "script", "job", "todos", "task", "plan", "report"
)  # fmt: skip
STATUSES = ("pending", "in_progress", "completed", "cancelled")
_SHELLS = re.compile("sh(?:ell)?$|command|cmd|exec|terminal|run", re.IGNORECASE)
_SEARCHES = re.compile(r"(?:^|_)(?:search|grep|glob|find|list)(?:_|$)")


def argument(given: Any, role: str) -> Any:
    """The value that plays this role, or None."""
    for name in _NAMES[role] if isinstance(given, dict) else ():
        if (value := given.get(name)) is not None:
            return value
    return None


def kind_of(tool: str, given: Json) -> Kind:
    name = tool.lower().rpartition("__")[2]
    action = given.get("command") if argument(given, "path") else None
    if kind := _KINDS.get(str(action)) or _KINDS.get(name):
        return kind
    has = {role for role in _NAMES if argument(given, role) is not None}
    if name == "exec" and "patch" in has:
        return "script"
    if "path" in has and "query" not in has:
        if has & {"old", "patch"} or "edits" in given:
            return "edit"
        if "content" in has:
            return "write"
        if re.search("read|view|open|cat|get|show", name):
            return "read"
    if any(map(is_todo_list, given.values())):
        return "todos"
    if _SEARCHES.search(name) and not has & {"old", "new", "todos"}:
        return "search"
    by_argument: tuple[Kind, ...] = ("todos", "command")
    return next((kind for kind in by_argument if kind in has), "other")


def is_essential(tool: str, parameters: Sequence[str]) -> bool:
    """Whether it is one of a client's own tools for files, commands and plans."""
    given = dict.fromkeys(parameters, "given")
    kind = kind_of(tool, given)
    if kind == "search":  # Of files, as against the web or a tracker.
        return tool.lower() in _KINDS or bool(argument(given, "path") or argument(given, "folder"))
    # Monitors and schedulers take a command too, so one of those must also be named like a shell.
    if kind == "command" and tool.lower().rpartition("__")[2] not in _KINDS:
        return bool(_SHELLS.search(tool))
    return kind in _ESSENTIAL


def is_todo_list(value: Any) -> bool:
    """Whatever it is called, each of its items has a status."""
    items = value if isinstance(value, list) else []
    return bool(items) and all(
        isinstance(item, dict) and any(each in STATUSES for each in item.values()) for item in items
    )
