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

# Shares of the room that the system prompt, tools and pins leave

DIRECTIVE_SHARE = 0.3
"""Enough for every rule in real sessions at 2,048 tokens, and most of the room is still left."""
DOUBTFUL_DIRECTIVE_SHARE = 0.15
STATE_SHARE = 0.3
BATCH_SHARE = 0.45
"""With the state and a request, this leaves room for a call and its result."""
TOOL_OUTPUT_SHARE = 2 / 5
"""For one call with its results, so that two large ones can be compared."""

STEADY_RECALL_SHARE = 3 / 10
MOST_STEADY_RECALL = 2400
"""Tokens. The server reads recall afresh on every turn, so it stops growing with the budget."""
STEADY_SUMMARY_SHARE = 1 / 6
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

# Calibration

SCALE_HEADROOM = 1.04
"""Above the server's count, so that the next prompt does not need a correction too."""
ESTIMATE_MARGIN = 1.1
"""The next text may be this much denser than any so far, which an estimate cannot see."""
LOWEST_SCALE, HIGHEST_SCALE = 0.75, 8.0
"""The estimate's error differs from one kind of text to the next, so it is not trusted far down."""
SCALE_SAMPLES = 500
"""Prompts before a raised scale may fall. Text that once proved dense tends to come back."""
BLIND_BACKOFF = 0.6
"""Of a prompt that was refused with no size given. Four such steps span a factor of eight."""
MOST_LIMITED_TURNS = 32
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
"""The share of a full window that calls and results take, from which it is folded as work."""
WORK_FOLD_TO = 0.5
"""Lower, and edits miss their text after a fold. Higher, and folds void the cache too often."""
PLAIN_FOLD_TO = 0.64
"""Where no file is known, as with unknown tools, only the steps themselves hold what is needed."""
FILL_WORK_FOLD_TO = 0.9
RECENT_STEPS_SHARE = 0.06
"""Steps that stay word for word. The record holds a file's text in far less room than they do."""
WORK_OUTPUT_SHARE = 0.65
"""A file that was just read is what the next edit needs, so it is cut only as a last resort."""
COMMAND_OUTPUT_SHARE = 0.2
"""A command says how it went at its start and its end, and its output is soon outdated."""
WORK_RECALL_SHARE, LEAST_WORK_RECALL = 0.05, 240
"""Held free only while a person's message is the newest. Fewer tokens would not hold a passage."""
RETURNING_SHARE, LEAST_RETURNING = 0.1, 1200
"""For a folded file that is edited again. In a small window that only hastens the next fold."""

# The most that each part of a work record may take. The text of files has what they leave.

LEAST_RECORD_SHARE = 0.15
"""For all parts together, even beside a large result."""
STANDING_SHARE = 0.4
"""Project rules are written to be in every prompt, and are often 2,000 tokens long."""
TASK_SHARE = 0.2
"""For one request or plan that is shown whole, such as a bug report."""
CHANGED_FILES_SHARE = 0.2
"""About 130 paths at 8,192 tokens."""
COMMANDS_SHARE, REQUESTS_SHARE, READ_FILES_SHARE, UNKNOWN_CALLS_SHARE = 0.05, 0.03, 0.02, 0.02
"""Lists that are useful at any length, so each gives way to the text of files."""

# Which passages of files are shown. A regression fitted to real edits did worse than these.

HALF_LIFE = 20
"""After this many messages, a line is half as likely to be edited next."""
FOCUS = 10
"""A line counts for less the more lines were read with it, beyond about this many."""
NEARNESS = 0.98
"""What a line keeps of its neighbour's worth."""
CHANGED_BONUS = 1.0
"""A file that was changed is twice as likely to be edited as one that was only read."""
SHARED_NAMES = 2.0
"""The weight of a passage's names being in the latest steps or the plan."""
