"""The numbers that were chosen by measurement or judgement, each with its reason.

Hard limits on input are in `limits`. Those of recall and labels are in `memory.tuning`.
"""

# Characters to a token

LOOSE_TOKEN = 6
"""Of prose that compresses well. Cutting starts from here, and then counts."""
LONGEST_TOKEN = 8
"""Text longer than this for each token of room cannot fit, so it is not worth counting."""
DENSE_TOKEN = 3
"""Of code and JSON, for sizing text that no tokenizer has seen."""
USUAL_TOKEN = 4
"""Of a client's system prompt and tools, for sizing them before anything has counted them."""

# Shares of the room that the system prompt, tools and pins leave

DIRECTIVE_SHARE = 0.3
"""Enough for every rule in real sessions at 2,048 tokens, and most of the room is still left."""
DOUBTFUL_DIRECTIVE_SHARE = 0.15
STATE_SHARE = 0.3
BORROWED_SHARE = 0.1
"""For each of the directives, the last report and the hits that come from other conversations."""
BATCH_SHARE = 0.45
"""With the state and a request, this leaves room for a call and its result."""
TOOL_OUTPUT_SHARE = 2 / 5
"""For one call with its results, so that two large ones can be compared."""

STEADY_RECALL_SHARE = 3 / 10
MOST_STEADY_RECALL = 2400
"""Tokens. The server reads recall afresh on every turn, so it stops growing with the budget."""
STEADY_SUMMARY_SHARE = 1 / 6
SMALL_BUDGET, LEAST_SUMMARY = 3000, 170
"""Tokens. Below the first, recall makes better use of half of that share, down to the second."""
FILL_KEPT_SHARE = 1 / 9
"""`fill` keeps little but the newest messages, since recall finds more than recency does."""
FILL_SPARED_SHARE = 1 / 4
FILL_SUMMARY_SHARE = 1 / 30
MOST_SUMMARY = 2000
"""Tokens. Beyond this, recall makes better use of the room."""

# Folding

FOLD_TO = 3 / 5
"""Of the size that sets off a fold. Each fold voids the server's cache, so they must be rare."""
SPARED_MESSAGES = 4
"""The newest, which a reply is most likely to refer to."""
USUAL_MESSAGE = 120
"""Tokens: a paragraph. "Next to go" allows for one arriving, or for the longest recent message."""
MOST_SUMMARIES = 4
"""Each has a label, which takes room from quotes."""
DEEPEST_STEP = 0.55
"""A deep cut is made in steps, so that a budget raised part of the way gets part of it back."""
NUDGE_FROM = 0.8
"""Of the way to the next fold: time enough for a model to fold something itself."""
AHEAD_FROM = 0.85
"""The same, for a fold while the person reads. From here the next turn would often need one."""

# Tools. Shares are of the budget.

MANY_TOOLS_SHARE = 0.15
"""With less, shortening them would free too little to be worth a hidden round."""
USED_TOOLS_SHARE, USED_LATELY = 0.1, 100
"""For those that stay whole because one of so many latest messages called them."""
LEAST_SHORTENING = 100
"""Characters. A tool that would lose fewer stays whole."""

# Calibration

SCALE_HEADROOM, HIGHEST_SCALE = 1.04, 8.0
"""For a tokenizer that counts fewer than the server, so that the next prompt fits too."""
MARGIN, CAUTIOUS_MARGIN = 1.08, 1.2
"""On text that the server has yet to count. Learned rates stray by 5%, and seldom by 15%.

The first is for a server that refuses a long prompt, where a miss costs only a retry.
"""
LEAST_LESSON = 150
"""Tokens. In fewer, what the template adds would swamp the rates."""
CONTRADICTED = 0.9
"""Of the confirmed part of a prompt. A count of the whole that is below this disowns it."""
LEAST_CACHED, CACHE_SLACK = 1000, 0.25
"""The repeated tokens from which a server's cache is judged, and the share that it may miss."""
BLIND_BACKOFF = 0.6
"""Of a prompt that was refused with no size given. Four such steps span a factor of eight."""
MOST_LIMITED_TURNS = 32
MOST_RECOUNTS = 2
"""In one turn. If the server's count has not cured so many refusals, the budget is lowered."""
OVERFLOW_ATTEMPTS = 7
"""Enough to back off from 128,000 tokens to 6,000."""
LARGE_PROMPT = 1000
"""Tokens beside the fixed parts. With fewer, a refusal that names no reason is not about size."""
MOST_HALVINGS = 6
"""Of a prompt that is refused for no known reason. Enough to go from 128,000 tokens to 2,000."""
COST_MARGIN = 1.25
"""A prompt's size may be an estimate, and the cost that is reserved for it must not be too low."""


# Tool work. Shares are of the same room as above. benchmarks/work.py measures each.

WORK_FROM = 0.25
"""The share of a window that calls and results take, from which it is at work."""
WORK_FOLD_TO, FILL_WORK_FOLD_TO = 0.3, 0.9
"""Up to here a record holds whatever there is. Beyond it, only what is worth its room."""
FREE_AFTER_FOLD = 0.3
"""With less, no later fold fits behind the first, and edits find their text no more often."""
FREE_AFTER_LATER_FOLD = 0.2
"""One that leaves the front as it is costs the server little, so it may come sooner."""
LEAST_ROOM_FOR_LATER_FOLDS = 5000
"""Tokens. In less, the first record leaves no room for another."""
WORK_OUTPUT_SHARE = 0.45
"""A file that was just read is what the next edit needs, but it must leave room for the story."""
COMMAND_OUTPUT_SHARE = 0.2
"""A command says how it went at its start and its end, and its output is soon outdated."""
WORK_RECALL_SHARE, LEAST_WORK_RECALL = 0.05, 240
"""Held free only while a person's message is the newest. Fewer tokens would not hold a passage."""
RETURNING_SHARE, LEAST_RETURNING = 0.2, 1200
"""For a folded file that is edited again. In a small window that only hastens the next fold."""

# The most that each part of a work record may take, in the order of their claims

RULES_SHARE = 0.4
"""Project rules are written to be in every prompt, and are often 2,000 tokens long."""
PLAN_SHARE = 0.15
"""For one plan or report."""
FAILURES_SHARE = 0.15
CHANGED_FILES_SHARE, PATHS_SHARE = 0.2, 0.1
"""For their names, which is about 300 at 8,192 tokens, and then for their whole paths."""
NOTICE_SHARE = 0.1
PEOPLE_SHARE, REMARKS_SHARE = 0.3, 0.2
"""In real runs both together take far less. These only bound a run that is mostly talk."""
FINDINGS_SHARE, RESULTS_SHARE = 0.06, 0.03
"""Subagents' reports and fetched issues; and the short results of tools that are not known."""
READ_RULES_SHARE = 0.05
"""For those that the model chose to read, and can read again."""
WHOLE_REQUESTS_SHARE = 0.15
"""For the rest of long requests, beyond their first paragraphs."""
REPORTS_SHARE, COMMANDS_SHARE, READ_FILES_SHARE, OLD_REMARKS_SHARE = 0.04, 0.04, 0.02, 0.02
"""Lists that are useful at any length, so each gives way to passages."""

# Passages. Their worth is the use that they are expected to have, for each character.

PASSAGE_OVERHEAD = 150
"""Characters, for its label, and so that a short one does not win by its size alone."""
LEAST_WORTH, LEAST_LATER_WORTH = 7e-5, 5.5e-5
"""The server must read each one. Half of these adds about 4 points of edits, and 0.25 to reread."""
SLOW_ROOM = 12_000
"""Tokens. In less room the wait at a fold is shorter, so those two are halved."""
VITAL_WORTH = 3.5e-4
"""If one of these does not fit behind the front, the front is written afresh."""
LEAST_TEXT_SHARE, LEAST_LATER_TEXT_SHARE = 0.1, 0.01
"""What passages may take whatever their worth, in a first record and in a later one."""
