"""What the page says of folding is what then happens, at a room's default budget."""

import os
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fanfold
from fanfold.models import load
from fanfold.web import views
from support.rooms import Site
from support.talk import segments, user

SYSTEM = "You are bot, an assistant in a group chat. Answer the last message, briefly."
FACTS = ["The door code is 4417.", "My sister Maya lands on 12 May.", "The budget is $900."]
SHORT = ["ok", "hi all", "what do you think?", "the garden looks lovely today", *FACTS]
PARAGRAPH = (
    "We walked along the river for most of the afternoon and talked about the move, which still "
    "seems a long way off, and about whether the old piano would be worth taking with us. Nobody "
    "has played it for years, but it would be a pity to leave it for whoever comes next, and the "
    "people who are moving us say that it would fit in the van."
)
POSTS = st.sampled_from(SHORT) | st.integers(40, 350).map(lambda length: PARAGRAPH[:length])


def surprises(window, post, posts):
    """The messages that folded without a mark, and how many folded in all."""
    unmarked, folded = [], 0
    for text in posts:
        before = window()
        post(text)
        gone = set(before["shown"]) - set(window()["shown"])
        unmarked += gone - set(before["next_to_go"])
        folded += len(gone)
    return unmarked, folded


def lobby(store, name, budget=500):
    chat = store.conversation(name, budget=budget, system=SYSTEM)
    return chat, lambda text: chat.append(user(text, name="Ann"), trusted=False)


@pytest.fixture
def names():
    return map(str, range(10**6))


@settings(max_examples=8)
@given(posts=st.lists(POSTS, min_size=30, max_size=40), budget=st.sampled_from([500, 500, 1200]))
def test_whatever_folds_was_marked(store, names, posts, budget):
    chat, post = lobby(store, next(names), budget)
    assert surprises(lambda: views.window(chat), post, posts)[0] == []


@settings(max_examples=12)
@given(posts=st.lists(POSTS, min_size=5, max_size=20), low=st.integers(200, 400))
def test_the_budget_goes_down_and_back_without_loss(store, names, posts, low):
    chat, post = lobby(store, next(names))
    for text in (*posts, PARAGRAPH, PARAGRAPH[:300], PARAGRAPH[:330]):
        post(text)
    before = views.window(chat)["shown"]
    chat.set_budget(low)
    chat.set_budget(500)
    assert set(views.window(chat)["shown"]) >= set(before)


def test_the_first_summary_quotes_a_fact(store):
    chat, post = lobby(store, "lobby")
    posts = iter([*FACTS, *(f"{fact} That is number {n}." for n in range(20) for fact in FACTS)])
    while not chat.status().folds:
        post(next(posts))
    assert all(summary.sources for summary in segments(chat.prompt(), "summary"))


@pytest.mark.real_model
def test_marks_prompts_and_the_budget_with_a_real_tokenizer(store):
    options = {"context_size": 1024, "reply_tokens": 8, "threads": 1}
    with load("local:HuggingFaceTB/SmolLM2-135M-Instruct", **options) as model:
        try:
            model.profile()
        except fanfold.ModelError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
        with Site(store, model) as site:
            ann, rng = site.guest(), random.Random(0)
            posts = rng.choices([*SHORT, PARAGRAPH[:120], PARAGRAPH[:350]], k=40)
            unmarked, folded = surprises(ann.window, ann.tell, posts)
            assert unmarked == [] and folded > 20

            ann.tell(PARAGRAPH, PARAGRAPH[:300], PARAGRAPH[:330])
            before = ann.window()["shown"]
            for tokens in (200, 500):
                ann.put("budget", json={"tokens": tokens}).raise_for_status()
            assert set(ann.window()["shown"]) >= set(before)

            ann.tell("@bot what is the door code?")
            shown = ann.window()
            receipt = ann.get(f"replies/{ann.replies()[0]['id']}/prompt").json()
            assert shown["answering"] and receipt["usage"]["prompt_tokens"] <= 500
            assert [s["text"] for s in shown["segments"]] == [
                s["text"] for s in receipt["segments"]
            ]
