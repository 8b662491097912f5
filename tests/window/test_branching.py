import pytest

import fanfold
from support.talk import chatter, segments, shown, text_of, words


@pytest.fixture
def chat(store):
    chat = store.conversation("trunk", budget=600, tokenizer=words)
    chat.extend(["The gate code is 1111.", *chatter(99), "The gate code is 2222.", *chatter(99)])
    return chat


def codes(chat):
    everything = text_of(chat.prompt("Which gate code?")) + str(
        [h.text for h in chat.search("gate")]
    )
    return {code for code in ("1111", "2222", "3333") if code in everything}


def test_what_is_rewound_leaves_prompt_summary_and_recall_but_not_the_log(chat):
    chat.pin(101)
    chat.rewind(100)
    assert codes(chat) == {"1111"}
    assert shown(chat)[-1] == chat.status().messages == 100
    assert chat.append("onward").id == 201
    assert len(chat.messages(abandoned=True)) == 201
    assert chat.message(101).text == "The gate code is 2222."


def test_a_rewind_shows_that_moment_again_and_reuses_the_summaries_before_it(chat):
    chat.extend(chatter(80, seed=3))
    folds = chat.status().folds
    while chat.status().folds == folds:  # Just after a fold, so that the next one reaches past it.
        last = chat.append(next(chatter(1))).id
    before, moment = chat.status(), shown(chat)
    chat.extend(chatter(80, seed=4))
    chat.rewind(last)
    (*_, rewind) = chat.changes()
    assert shown(chat) == moment
    assert rewind.folded == ()
    assert rewind.tokens_after <= before.tokens


def test_a_branch_and_its_trunk_do_not_hear_each_other(chat):
    branch = chat.branch("branch", 100)
    branch.append("The gate code is 3333.")
    branch.extend(chatter(60))
    twig = branch.branch("twig")
    assert (codes(chat), codes(branch)) == ({"1111", "2222"}, {"1111", "3333"})
    before = twig.prompt()
    chat.set_budget(50_000)
    chat.pin(1)
    chat.rewind(0)
    branch.rewind(5)
    assert twig.prompt() == before
    assert (codes(chat), codes(twig)) == (set(), {"1111", "3333"})


def test_a_branch_shares_the_summaries_before_it(chat):
    assert segments(chat.branch("copy").prompt(), "summary") == segments(chat.prompt(), "summary")
    assert not any(change.folded for change in chat.branch("earlier", 150).changes())


def test_branching_at_an_abandoned_message_gets_it_back(chat):
    before = chat.prompt()
    chat.rewind(50)
    chat.append("The gate code is 3333.")
    assert chat.branch("rescued", 200).prompt() == before


def test_mistakes_are_named_and_change_nothing(chat, store):
    chat.rewind(50)
    with pytest.raises(fanfold.InvalidInput, match="branch at it"):
        chat.rewind(60)
    with pytest.raises(fanfold.NotFound, match="rewound away"):
        chat.pin(60)
    with pytest.raises(fanfold.NotFound, match="no message 999"):
        chat.branch("b", 999)
    with pytest.raises(fanfold.InvalidInput, match="already"):
        chat.branch("trunk")
    assert [other.name for other in store.conversations()] == ["trunk"]
