import pytest

import fanfold
from fanfold.streams import questions

FLAT = {f"p{n}": n % 50 for n in range(3000)} | {"zlib": 70, "curl": 60.1, "git": -0.2}


@pytest.mark.parametrize(
    ("state", "question", "values"),
    [
        (FLAT, "Which two were upgraded most often?", {"zlib": 70, "curl": 60.1}),
        (FLAT, "Bottom 1", {"git": -0.2}),
        (FLAT, "What is the total?", {"count": 3003, "total": 73629.9}),
        (FLAT, "How many have more than 49?", {"count": 2, "total": 130.1}),
        (FLAT, "How many times was zlib upgraded?", {"count": 1, "total": 70}),
        (FLAT, "Which were upgraded most in May?", {}),
        ({"a": "1.0", "b": "2.0"}, "Which has the most?", {}),
        ({"a": {"hits": 1, "bytes": 9}, "b": {"hits": 3, "bytes": 2}}, "Top 1 by hits", {"b": 3}),
        ({"hits": {"a": 1, "b": 2}}, "What is the average?", {"average": 1.5}),
    ],
)
def test_figures_come_from_the_whole_state_and_never_from_the_model(
    tmp_path, state, question, values
):
    with fanfold.open(tmp_path / "a.db") as store:
        (chat := store.conversation("s")).set_state(state)
        answer = questions.answer(chat, question, None)
    assert (answer.by, answer.values) == ("state", values)
    assert values or "cannot be computed" in answer.text


@pytest.mark.parametrize(
    "question",
    ["What is the total of void?", "How many payments were there?", "What is the average payment?"],
)
def test_a_figure_about_something_else_is_not_given_as_the_answer(tmp_path, question):
    with fanfold.open(tmp_path / "a.db") as store:
        (chat := store.conversation("s")).set_state({"rent": 5, "fuel": 3, "food": 1})
        answer = questions.answer(chat, question, None, "Add up what each customer paid.")
        assert questions.answer(chat, "How many customers paid?", None, "Each customer paid").values
        assert questions.answer(chat, "Rent", None).values == {"rent": 5}
    assert answer.text.startswith("cannot be computed") and not answer.values
