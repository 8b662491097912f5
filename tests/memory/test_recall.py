import subprocess
import sys
from datetime import date

import pytest

import fanfold
from fanfold.memory.recall.semantic import embedder
from fanfold.text import dates
from support.servers import unavailable
from support.talk import (
    assert_sound,
    assistant,
    calls,
    chatter,
    image,
    result,
    segments,
    text_of,
    user,
    words,
)
from support.work import Work

SAID = [
    "明天的会议改到三楼举行",
    "Set x-request-id in load_config before v2.3.1",
    "Well, Zoë said: apples, pears (and plums)!",
    "To be or not to be 🎭 in C++",
]


@pytest.fixture
def chat(tmp_path):
    with fanfold.open(tmp_path / "a.db") as store:
        yield store.conversation("c", budget=1000, tokenizer=words)


def recalled(chat, request=None):
    return "".join(segment.text for segment in segments(chat.prompt(request), "recall"))


def buried(store, said, **settings):
    chat = store.conversation("c", **{"budget": 800, "tokenizer": words} | settings)
    chat.extend(said)
    for id_ in range(1, len(said) + 1):
        chat.rate(id_, 0)
    chat.extend(chatter(120))
    return chat


def test_search_takes_any_text(store):
    chat = buried(store, SAID)
    expected = {
        "会议": 1,
        "楼": 1,
        "会议在哪里?": 1,
        "x-request-id": 2,
        "load_config": 2,
        "V2.3.1": 2,
        "what of apples, pears?": 3,
        "zoe": 3,
        '"plum" AND (NEAR* OR': 3,
        "pears'; --\0\ud83d": 3,
        "to be or not": 4,
        "🎭": 4,
        "++": 4,
    }
    assert {query: chat.search(query)[0].id for query in expected} == expected
    assert [chat.search(query) for query in ("", "   ", "zeppelin", "会楼", "%", "he")] == [[]] * 6


def test_a_failed_search_is_not_an_empty_one(location):
    with fanfold.open(location) as store:
        chat = store.conversation("c")
        with chat.database.writing() as connection:
            connection.exec_driver_sql("DROP TABLE vocabulary")
        with pytest.raises(fanfold.StoreError, match="vocabulary"):
            chat.search("anything")


def test_recall_is_word_for_word_with_speaker_and_date_in_the_last_turn(store):
    said = user("I went to a pottery class yesterday.", name="Ann", at="2023-03-01T09:00:00")
    chat = buried(store, [said, *SAID])
    last = chat.prompt("When was the pottery class?").messages[-1]["content"]
    assert last.startswith("When was the pottery class?")
    assert "Ann: I went to a pottery class yesterday. [yesterday = 28 February 2023]" in last
    assert SAID[0] in recalled(chat, "会议在哪里?")
    assert recalled(chat, "Thanks!") == recalled(chat) == ""


def test_an_answer_is_recalled_by_the_question_beside_it(store):
    chat = buried(store, [assistant("What is your dog called?"), user("Biscuit. He was a stray.")])
    assert "Biscuit" in recalled(chat, "Tell me about my dog")


def test_a_long_message_is_recalled_as_its_best_passage(store):
    padding = " ".join(f"Filler sentence {number} says little." for number in range(300))
    chat = buried(store, [assistant(f"{padding} The spare key hangs behind the boiler. {padding}")])
    assert "The spare key hangs behind the boiler." in recalled(chat, "Where is the spare key?")


def test_a_question_about_tool_work_brings_back_the_call_with_its_result(store):
    failure = [
        calls("a", arguments='{"command": "make zlib"}'),
        result("a", "missing header"),
    ]
    found = recalled(buried(store, failure), "Why did zlib not build?")
    assert found.index("make zlib") < found.index("missing header")


@pytest.mark.parametrize("request_", [None, "Tell me about the violin", "zeppelin"])
def test_fill_is_nearly_full(store, request_):
    prompt = buried(store, SAID, layout="fill", budget=1500).prompt(request_)
    assert prompt.tokens >= 1500 * 0.97
    assert_sound(prompt, words)


def test_one_conversation_does_not_skew_another(store):
    chat = buried(store, SAID)
    before = chat.search("river apples")
    store.conversation("other").extend(f"apples {number}" for number in range(300))
    assert chat.search("river apples") == before


@pytest.mark.parametrize(
    ("phrase", "meaning"),
    [
        ("last night", "9 May 2023"),
        ("day after tomorrow", "12 May 2023"),
        ("last friday", "5 May 2023"),
        ("last wed", "3 May 2023"),
        ("next monday", "15 May 2023"),
        ("last week", "week of 1 May 2023"),
        ("last weekend", "weekend of 6 May 2023"),
        ("next weekend", "weekend of 13 May 2023"),
        ("six months ago", "November 2022"),
        ("3 days ago", "7 May 2023"),
        ("last year", "2022"),
    ],
)
def test_relative_dates_are_worked_out(phrase, meaning):
    assert dates.hints(f"It was {phrase}.", date(2023, 5, 10)) == f" [{phrase} = {meaning}]"


@pytest.mark.parametrize("layout", ["steady", "fill"])
@pytest.mark.parametrize(
    ("gap", "correction"),
    [
        (1, "oops, make that 8443"),
        (150, "Scratch that, we moved the service to 8443."),
        (150, "Ops switched it over to 8443 this morning."),
    ],
)
def test_a_value_never_shows_without_its_correction(tmp_path, layout, gap, correction):
    with fanfold.open(tmp_path / "a.db") as store:
        said = ["The API listens on port 8080.", *chatter(gap), correction]
        chat = buried(store, said, layout=layout)
        prompt = text_of(chat.prompt("Which port does the API use?"))
    assert prompt.index("8080") < prompt.index(correction)


def test_a_request_that_names_a_day_recalls_what_was_said_then(store):
    chat = buried(store, [user("Repainted the shed.", at="2022-03-14T10:00:00"), *SAID])
    assert "Repainted the shed." in recalled(chat, "What did I do on 14 March 2022?")
    assert "Repainted the shed." in recalled(chat, "Anything from March 2022?")


def test_a_request_that_names_a_speaker_prefers_what_they_said(store):
    said = [
        user(f"My bicycle number {n} is green", name="Bob" if n != 7 else "Ann") for n in range(40)
    ]
    assert "Ann: My bicycle number 7" in recalled(buried(store, said, budget=400), "Ann's bicycle?")


def test_a_rare_word_is_found_behind_thousands_of_common_ones(tmp_path):
    with fanfold.open(tmp_path / "a.db") as store:
        chat = store.conversation("c", budget=800, tokenizer=words)
        chat.extend([*chatter(9), "the heron stood by the river", *chatter(5000)])
        assert "heron" in recalled(chat, "river garden market heron bridge?")
        assert store.verify() == []


def test_meaning_finds_what_shares_no_word_anywhere_in_the_log(chat):
    chat.extend([*chatter(20), "I took up karate.", *chatter(20)])
    chat.rate(21, 1)
    chat.extend(chatter(100))
    question = "Which martial arts do I practise?"
    assert "karate" in recalled(chat, question)
    chat.extend(["We adopted a terrier.", *chatter(100)])  # After the vocabulary was first read.
    assert "terrier" in text_of(chat.prompt("What breed is my dog?"))
    chat.rewind(20)
    chat.extend(chatter(100))
    assert "karate" not in recalled(chat, question)


def test_the_embedding_is_not_loaded_to_log_or_to_show_a_log_that_fits():
    script = """import sys, fanfold
chat = fanfold.open(":memory:").conversation("c", budget=600)
chat.prompt("Where do I live?")
chat.extend(f"I counted {n} boats." for n in range(200))
assert chat.status().folds and not {"tokenizers", "safetensors"} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.real_model
def test_the_semantic_extra_follows_branches_and_rewinds(store):
    try:
        embedder()
    except fanfold.FanfoldError as error:
        unavailable(str(error))
    chat = buried(store, [*chatter(20), "I took up kickboxing.", *chatter(20)])
    chat.rate(21, 2)
    chat = store.conversation("c", semantic=True, tokenizer=words)
    assert "kickboxing" in recalled(chat, "Which martial arts do I practise?")
    assert "kickboxing" in recalled(chat.branch("b", 150), "Which martial arts do I practise?")
    chat.rewind(20)
    chat.extend(chatter(100))
    assert "kickboxing" not in recalled(chat, "Which martial arts do I practise?")


def test_a_harnesss_stale_remarks_are_not_recalled(store):
    said = [{"role": "system", "content": "You seem stuck on zlib."}, user("zlib?", name="fanfold")]
    chat = buried(store, [user("We need zlib."), *said], layout="fill")
    assert recalled(chat, "What about zlib?").count("zlib") == 1


def test_a_correction_is_found_behind_hundreds_of_later_ones(tmp_path):
    others = [f"Scratch that, cached {n} holds the {'red' * (n % 9)} box." for n in range(300)]
    said = ["My dentist is Dr Amari.", *chatter(30), "Oops, I meant Dr Voss.", *others]
    with fanfold.open(tmp_path / "a.db") as store:
        assert "Dr Voss" in recalled(buried(store, said, budget=2000), "Who is my dentist?")


def test_a_message_with_a_large_image_is_recalled_by_its_text(store):
    chat = store.conversation("c", budget=1500, tokenizer=words)
    chat.append(user([{"type": "text", "text": "The heron nests by the weir."}, image(300_000)]))
    chat.extend(chatter(200))
    prompt = chat.prompt("Where does the heron nest?")
    assert "The heron nests by the weir." in text_of(prompt)
    assert chat.message(1).attachments


def test_a_question_about_the_past_takes_the_room_for_one_turn_and_a_remark_does_not(chat):
    chat.extend(["From now on, answer in French.", *chatter(300)])
    before = chat.prompt()
    front = [s for s in before.segments if s.kind in ("directive", "summary")]
    previewed = chat.prompt("What did I say about the violin?")
    chat.append("What did I say about the violin?")
    asking = chat.prompt()
    assert asking == previewed
    assert list(asking.segments[: len(front)]) == front
    assert segments(asking, "recall")[0].tokens > 600
    assert_sound(asking, words)

    chat.append(assistant("That it is quiet."))
    remark = chat.prompt("The violin is by the window.")
    assert segments(remark, "recall")[0].tokens <= 240
    assert len(segments(remark, "message")) > len(segments(asking, "message")) + 5


@pytest.mark.parametrize("follow_up", ["Is there a cheaper violin?", "What should I do first?"])
def test_a_follow_up_keeps_the_reply_that_it_is_about(chat, follow_up):
    reply = "Buy the violin first, and then rosin. " * 30
    chat.extend([*chatter(300), "Tell me how to start.", assistant(reply)])
    assert reply in [message["content"] for message in chat.prompt(follow_up).messages]


def test_a_step_is_found_in_the_long_reply_just_before(chat):
    steps = [f"Step {n}: turn valve {n * 37} until gauge {n + 450} settles." for n in range(1, 201)]
    chat.extend([*chatter(100), "How do I drain it?", assistant("\n".join(steps))])
    for number in (45, 120):
        assert steps[number - 1] in text_of(chat.prompt(f"Can you explain step {number}?"))


def test_a_huge_message_comes_back_only_for_a_request_that_is_about_it(chat):
    chat.extend(["".join(f"worker {n} status ok\n" for n in range(5000)), *chatter(200)])
    assert "worker 7" not in recalled(chat, "Which violin did I put by window 7?")
    assert "worker 4321 status ok" in recalled(chat, "What was the status of worker 4321?")


@pytest.mark.parametrize(
    ("old", "new", "question"),
    [
        ("I work at Brisk Couriers.", "It was my first day at Oakum Press.", "Where do I work?"),
        ("I live in Derby.", "We are unpacking in Truro at last.", "Where do I live?"),
    ],
)
def test_an_implied_change_comes_with_the_fact_that_it_replaces(chat, old, new, question):
    chat.extend([old, *chatter(100), new])
    chat.rate(102, 0)
    chat.extend(chatter(200))
    prompt = text_of(chat.prompt(question))
    assert prompt.index(old) < prompt.rindex(new)


@pytest.mark.parametrize(
    ("said", "query", "other"),
    [
        ("Мы купили новую собаку.", "новой собаке", "собор"),
        ("मेरी किताबें मेज़ पर हैं", "किताब", "कातिब"),
        ("Wir wohnen in den alten Häusern.", "das Haus", "die Hose"),
        ("Nous avons vendu les chevaux.", "le cheval", "le cheveu"),
        ("Ayer cantamos en la plaza.", "cuando cantaron", "la cantina"),
        ("قرأت الكتاب أمس", "كِتَاب", "مكتب"),
    ],
)
def test_a_word_is_found_in_another_form_in_other_languages(chat, said, query, other):
    chat.append(said)
    assert [hit.text for hit in chat.search(query)] == [said]
    assert chat.search(other.split()[-1]) == []


@pytest.mark.parametrize("lines", [24, 56, 90])
@pytest.mark.parametrize("asked", ["Who is my dentist?", "Address a card to the dentist."])
def test_a_long_reply_gives_way_to_a_questions_evidence(store, lines, asked):
    chat = store.conversation("long", budget=2048)
    page = "".join(f"{n}. Measure part {n}, and note what changed.\n" for n in range(lines))
    for number in range(24):
        said = f"Release 2.{number} is due on {number + 1} March. What should I check?"
        chat.extend(["The dentist is Dr. Halloran." if number == 3 else said, assistant(page)])
    before = chat.prompt()
    assert "Halloran" in text_of(chat.prompt(asked))
    assert chat.prompt() == before


@pytest.mark.parametrize(
    "asked",
    [
        "How much can I keep until the defects are put right?",
        "What do I pay for broadband now, and what was it before?",
        "Make a wish list from the things we cut to save money.",
    ],
)
def test_a_question_or_a_short_request_is_not_taken_for_a_remark(chat, asked):
    chat.extend(f"Defects, broadband and money came up on day {n}." for n in range(300))
    chat.extend(["How do I start?", assistant("First, take a deep breath. " * 25)])
    remark = "The money for broadband defects is a nuisance, right?"
    assert len(recalled(chat, asked)) > 1.5 * len(recalled(chat, remark)) > 0


def test_a_label_finds_the_message_that_defined_it_and_no_stray_output(store):
    work = Work(store, budget=3000)
    for letter in "ABC":
        work.turn(
            f"Option {letter} is to {['shard', 'cache', 'queue'][ord(letter) - 65]} it.", "And?"
        )
    for number in range(90):
        work.turn(
            f"I looked at module {number}, and it is in order.", f"Then see module {number + 1}."
        )
        work.step("bash", f"usage: tool{number} [option] -a -b\n" * 9, command=f"tool{number} -h")
    (recalled,) = segments(work.chat.prompt("What was option B again?"), "recall")
    assert "Option B is to cache it." in recalled.text
    assert "usage" not in recalled.text
