"""The numbers of recall and directives that no script fits, each with its reason.

Fitted weights are in `cues/weights.tsv`, `recall/ranker.json` and `recall/ties.json`. Shares of the
window are in `fanfold.tuning`.
"""

# Room for recall in `steady`, in tokens. The server reads recall afresh on every turn.

PASSING_RECALL = 240
"""For a turn that asks nothing of the past: a few lines, so that the cache serves nearly all."""
PASSING_RECALL_SHARE = 1 / 32
"""Of the room, where that is more. A large prompt can afford as much in proportion."""
AMPLE_RECALL = 1000
"""With this much held back, more would find too little to be worth the window's cache."""
KEPT_SHARE = 1 / 12
"""Of the room, for the newest messages, when a question is plainly about something older."""
QUESTION_SHARE, LEAST_OF_A_REPLY = 0.85, 70
"""Of the room, for a question that stands alone; and the tokens that a long reply keeps even so."""
SELF_CONTAINED = 4
"""Terms. With so many, an "it" or a "this" seldom means the last reply."""

# How much is read, so that a turn's cost does not grow with the log

MOST_POSTINGS, POSTINGS_A_LINE = 2000, 50
MOST_RELATED_POSTINGS = 1000
"""For each kind of evidence other than the request's own words."""
MOST_TERMS = 40
"""Of a request. Those of a longer one come from its start and its end."""
REQUEST_SAMPLE = 1500
"""Characters from each end of a request."""
LINE_TOKENS = 40
"""A typical recalled line, for judging how many candidates the room calls for."""
MOST_LINES = 250
SPARE_LINES = 45
"""Read beyond those that fit, since a message's text can move it about this far up the order."""
OUTLINES_A_LINE = 4
"""Speaker, date and size can move a message much further, and cost little to read."""
HUGE_MESSAGE = 50_000
"""Characters. Some word of any request is in such a text, so it must hold half of them."""
MOST_VOCABULARY = 30_000
"""Words of one conversation that are embedded, at 1 KB each. Years of talk use about as many."""

# Matching words

SATURATION, LENGTH_EFFECT = 1.2, 0.8
"""BM25's k1 and b, at about their usual values."""
USUAL_TERMS, PARAGRAPH_TERMS = 20, 80
"""Lengths are judged against a fixed one, so scores do not drift as a conversation grows. Beyond
a paragraph, length is charged for later, once a long message has lent to its neighbours."""
RARITY_POWER = 1.3
"""Chat is short and repetitive, so a rare word tells more than plain IDF allows."""
SPEAKER_AS_A_WORD = 0.01
"""A name in a question points at what that person said, not at who mentioned them."""
TOPIC_REACH = 8
"""Messages either side. A subject seldom lasts longer."""
SEEDS, RELATED_TERMS, LONGEST_SEED = 4, 20, 800
"""The best hits lend their words to a second search. More, or longer ones, drift off the point."""
SIMILAR_WORDS, LEAST_SIMILARITY = 30, 0.15
"""The log's words nearest to the request. Unrelated words seldom reach this cosine."""
CLEAR_SIMILARITY = 0.45
"""That of words on one subject. If even the nearest is further off, all count for less."""

# Ranking

LABEL, SHORT, LONG = 30, 160, 600
"""Characters: the speaker and date of a line, a line of chat, and a paragraph."""
EACH_FURTHER_LONG = 0.8
"""Or a few long messages would take all the room."""
WEAKEST = 0.15
"""Evidence below this is worth the server's time only if a question is plainly about the past."""
LEAST_OF_A_STEP = 0.4
"""Of the weight of a request's words, for a call or its result to be recalled in tool work."""
LEAD = 1.5
"""A message that matches this much better than any other is wanted, whatever its size."""

# Corrections. Showing one needlessly costs a line, while missing one gives a wrong answer.

LEADING_HITS = 4
"""Those that a reader is likely to take a value from. They get the benefit of the doubt."""
LATEST_REVISIONS, FOLLOWING_REVISIONS = 64, 32
"""Read besides what the search found: the newest, and those just after the best hit."""
MOST_CORRECTIONS = 16
"""For the best hit. The second gets half as many, and so on."""
POSSIBLE_TIE, PROBABLE_TIE = -5.5, 0.0
"""Log-odds that one message changes another: enough for the best hit, and for any."""
TIE_FOR_WORDINESS = 1.5
"""More for each doubling of the earlier one's length, since a story seldom goes stale."""
SOON_AFTER = 4
"""Messages. A slip is put right within two exchanges, often without naming its subject."""
LONGEST_STATEMENT = 120
"""Characters. A value that may go stale is nearly always given in one short sentence."""

# Packing

SHORTEST_LINE = 8
"""Tokens."""
MISSES_ALLOWED = 12
"""Candidates that may fail to fit before the room counts as full. Each costs a count."""
SHORTEST_PASSAGE = 100
"""Characters. Less says nothing."""
PASSAGE_SHARE = 1 / 4
"""Of the room, for the passages of one long message."""
MOST_NOTES = 3

# Directives, in log-odds

POSSIBLE_DIRECTIVE = -2.0
"""A missed rule costs far more than a spare sentence, so one chance in eight earns a place in the
ranking. The directives' share of the window then decides what is shown."""
QUOTED_IN_CASE = -4.0
"""Down to one chance in fifty, a sentence is no directive, but summaries quote it before others."""
CLEAR_DIRECTIVE, CERTAIN_DIRECTIVE = 0.5, 3.0
"""Below the first the model is told of the doubt. Above the second, the newest goes first."""
CLEAR_TASK = 1.5
"""By so much, a sentence sounds more like a request than a rule before it is parted from one."""
POSSIBLE_AT_WORK, CLEAR_AT_WORK = 0.5, 1.5
"""In the middle of tool work, nearly every order is about the work in hand."""
POSSIBLE_AMONG_PEOPLE, CLEAR_AMONG_PEOPLE, WORDY_AMONG_PEOPLE = -1.0, 2.0, 2.5
"""People give each other advice and encouragement all day, and mean none of it for the model.
A rule is short, so the last is added at the length of a line of chat, and more beyond it.
"""
REPLACING_DIRECTIVE = -1.0
"""One that replaces another takes its rank, which is too much to give on a slighter chance."""
MOST_DIRECTIVES, MOST_DOUBTFUL = 100, 16
"""Beyond these, one that is outranked would never be shown, and each adds to a turn's cost."""
