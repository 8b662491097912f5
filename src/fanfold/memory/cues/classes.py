"""Words that play one part. A class lets a rare word share what was learned of the common ones."""

_CLASSES = {
    "reply": """answer answers reply replies respond response responses explanation explanations
        summaries suggest suggestion suggestions recommend recommendation recommendations output
        draft drafts examples snippets recipes feedback advice mention mentioning""",
    "form": """bullet bullets emoji emojis markdown heading headings headers bold italics tables
        lists paragraphs sentences jargon acronyms abbreviations tone formal casual concise brief
        terse short verbose wordy blunt preamble fluff filler disclaimers caveats apologise
        apologize apologies apologising apologizing pleasantries flattery exclamation dashes comma
        semicolons spelling british american metric imperial celsius fahrenheit kilometres
        kilometers miles grams units currency euros dollars timezone utc iso format formatting tabs
        spaces indentation docstrings comments citations cite sources spoilers swearing profanity
        puns slang analogies english spanish french german italian lowercase uppercase pronouns
        decimals prose""",
    "lasting": """always never ever whenever every each any all anything everything throughout
        default henceforth future forward rule rules convention policy habit generally general
        permanently unless until remainder anywhere everywhere whatever wherever""",
    "forbid": """no not dont never stop quit avoid skip drop ditch lose without refrain banned
        forbidden cant mustnt shouldnt nothing omit spare""",
    "prefer": """prefer preferred preference rather hate dislike annoying annoys irritating fan
        stand""",
    "need": """allergic allergy intolerant vegan vegetarian pescatarian coeliac celiac diabetic
        dyslexic colourblind colorblind kosher halal sober pregnant wheelchair gluten adhd deaf
        blind""",
    "must": "must should needs assume stick treat mind remember note fyi",
    "once": """this these today tonight tomorrow yesterday last recently ago here following
        below""",
    "warmth": """great awesome amazing cool wow glad happy love proud lucky beautiful wonderful fun
        excited thankful grateful support inspiring appreciate feel life special congrats""",
    "change": """changed moved switched pushed bumped shifted swapped renamed replaced rescheduled
        postponed raised lowered dropped cut extended upgraded relocated reassigned revised updated
        increased reduced delayed cancelled tightened loosened retired migrated instead""",
    "oops": """actually oops whoops sorry wait correction scratch meant mistake wrong typo misread
        misspoke turns nope""",
    "day": """monday tuesday wednesday thursday friday saturday sunday january february march april
        june july august september october november december""",
    "number": "0 two three four five six seven eight nine ten eleven twelve twenty thirty",
}

CLASS_OF = {word: f"<{name}>" for name, words in _CLASSES.items() for word in words.split()}
