"""The kit for work in a folder: a shell, files, the log, and the folder's own AGENTS.md."""

from collections.abc import Sequence

from fanfold.agent import journal, state_file
from fanfold.agent.checks import FINISH, Finisher
from fanfold.agent.driver import Driver
from fanfold.agent.kit import Kit, Tool
from fanfold.agent.scores import Scorer
from fanfold.agent.tools.files import Files, Seen
from fanfold.agent.tools.log import LogTools
from fanfold.agent.tools.shell import Shell
from fanfold.agent.tools.window import EDIT_WINDOW
from fanfold.agent.undo import Checkpointer
from fanfold.errors import InvalidInput
from fanfold.sandbox import Sandbox
from fanfold.store import Settings, events
from fanfold.text import excerpts
from fanfold.text.markup import escape
from fanfold.window import Counter, render

ROLE = (
    "You are an agent who works alone in a folder until the user's pinned goal is met. "
    "A later message from the user outranks the goal. Work by calling tools, one step at a time. "
    "Do not redo what is done, or retry unchanged what has failed. "
    "Paths are relative to the folder. "
    "When you have checked that the goal is met, or you cannot go on, call finish."
)
_CHECKED = "finish runs `{}`, and is refused unless that passes."
GUIDE = "AGENTS.md"
_GUIDE_SHARE = 5
_LONGEST_PAGE = 16_000
# Schemas that took more of the budget would leave no room to work in.
_TOOLS_SHARE = 0.6
# Below this, the automatic fold comes too often for a model to gain by doing it first.
_EDITABLE_FROM = 3000
_WAITS_FROM = 900


def equip(
    driver: Driver,
    shell: Shell,
    extra_instructions: str,
    budget: int,
    recorder: Checkpointer | None = None,
    further_tools: Sequence[Tool] = (),
) -> Kit:
    with driver.chat.log() as log:
        began = events.after(log, "run", most=1)[0].at.timestamp()
        criteria, count = journal.criteria(log), driver.chat.window(log).count
    before_change = recorder.before_change if recorder else lambda: None
    shell.seen = Seen(shell.sandbox.files(), began, before_change)
    # Even at two characters a token, a page then fits the room for one call's output.
    page = min(budget * 2 // 5 if budget < 4000 else budget // 2, _LONGEST_PAGE)
    files = Files(shell.sandbox, page, shell.seen)
    finisher = Finisher(driver, shell.run_for_user)
    scorer = Scorer(driver, shell.run_for_user, criteria, recorder) if criteria.score else None
    tools = [*shell.tools(), *files.tools(), *LogTools(driver.chat, page).tools(), finisher.tool()]
    if budget >= _EDITABLE_FROM:
        tools.append(EDIT_WINDOW)
    if scorer:
        tools += scorer.tools()
    tools += further_tools
    schemas = render.tools(Settings(tools=tuple(tool.schema for tool in tools)))
    tokens = render.cost(schemas, count)
    roomy = tokens <= budget * _TOOLS_SHARE
    if further_tools and not roomy:
        raise InvalidInput(
            f"with those of the MCP servers, the tools take {tokens:,} tokens, and may take "
            f"{_TOOLS_SHARE:.0%} of the budget of {budget:,}: raise --budget, or choose some "
            "with --mcp SERVER:TOOL,TOOL"
        )
    role = [ROLE]
    if roomy:
        role += [state_file.INSTRUCTION, _confinement(shell.sandbox)]
    if criteria.check:
        role.append(_CHECKED.format(escape(criteria.check)))
    if scorer:
        role.append(scorer.instruction)
    instructions = [" ".join(role), extra_instructions, _guide(driver, files, count, budget)]
    essential = ["bash", FINISH, "wait"] if budget >= _WAITS_FROM else ["bash", FINISH]
    state_file.keep_out_of_git(files.folder.root)
    notes = state_file.StateFile(driver, files.folder, shell.seen)
    kit = Kit(
        [tool for tool in tools if roomy or tool.name in essential],
        [text for text in instructions if text],
        before_step=[notes.sync],
        after_step=[notes.sync],
        jobs_run=lambda: bool(shell.running()),
    )
    if recorder:
        recorder.jobs_run = kit.jobs_run
        kit.before_step.insert(0, recorder.before_step)
        kit.after_step.append(recorder.after_step)
    if scorer:
        kit.review = scorer.review
        kit.before_step.append(scorer.before_step)
        kit.after_step.append(scorer.after_step)
    return kit


def _confinement(sandbox: Sandbox) -> str:
    """Told nothing, a model spends its steps on installing packages with no network."""
    if not sandbox.confined:
        return "Commands have no sandbox: change nothing outside the folder."
    network = "The network is on" if sandbox.network else "There is no network"
    return f"Commands run in a sandbox that can write only to the folder and /tmp. {network}."


def _guide(driver: Driver, files: Files, count: Counter, budget: int) -> str:
    """It is read once a run, since a change to the system prompt voids the server's cache."""
    if not (files.folder.root / GUIDE).is_file():
        return ""
    try:
        files.folder.find(GUIDE)
    except InvalidInput as error:
        driver.notify(f"{GUIDE} is not followed: {error}")
        return ""
    text = files.text(GUIDE).strip()  # If it cannot be read, no work is done without its rules.
    share, shown = budget // _GUIDE_SHARE, excerpts.page(text, 1, budget * 2).text
    while (tokens := count(shown)) > share:
        shown = excerpts.page(shown, 1, max(1, len(shown) * share // tokens - 1)).text
    if shown != text:
        driver.notify(f"only the first {len(shown):,} characters of {GUIDE} fit in every prompt")
        shown += f"\n(It goes on. Read {GUIDE} for the rest.)"
    return f"Follow the folder's {GUIDE}:\n{escape(shown)}" if text else ""
