"""For each limit, requests race for the last place, through two servers on one store."""

from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle

import pytest

import fanfold
from support.rooms import HeldJudge, HeldModel, outcomes, race
from support.servers import until
from support.talk import chatter, words


@pytest.fixture
def pair(serve, location):
    """Two servers that share nothing but the database."""
    with fanfold.open(location) as other:
        sites = []

        def start(*parts, **options):
            options["rooms"] = ["porch"]
            sites.extend([serve(*parts, **options), serve(*parts, on=other, **options)])
            return sites

        yield start
        for site in sites:
            site.close()


def everywhere(sites, *, cookies=None, addresses=False, rooms=("lobby", "porch")):
    """A guest in each room of each server."""
    guests = []
    for number, (site, room) in enumerate((site, room) for site in sites for room in rooms):
        guests.append(site.guest(f"192.0.2.{number}" if addresses else None, room))
        guests[-1].cookies = cookies or guests[-1].cookies
    return guests


def test_the_budget_holds_while_posts_race_with_changes_to_it(pair, store):
    guests = everywhere(pair(), rooms=["lobby"] * 3)
    posts = [
        partial(g.say, m["content"]) for g, m in zip(guests, chatter(6, length=40), strict=True)
    ]
    moves = [partial(guests[0].put, "budget", json={"tokens": n}) for n in (200, 900, 250)]
    assert outcomes(race(*posts, *moves)) == {"ok": 9}
    commits = list(store.conversation("lobby").changes())
    assert all(commit.tokens_after <= commit.budget for commit in commits)
    assert len(guests[0].messages()) == 6


def test_a_visitor_holds_three_pins(pair):
    sites = pair()
    ann = sites[0].guest()
    ids = ann.tell(*"abcdef")
    assert outcomes([ann.put(f"pins/{id_}") for id_ in (*ids[:2], ids[0])]) == {"ok": 3}
    tabs = everywhere(sites, cookies=ann.cookies, rooms=["lobby"] * 2)
    tried = race(*(partial(tab.put, f"pins/{id_}") for tab, id_ in zip(tabs, ids[2:], strict=True)))
    assert outcomes(tried) == {"ok": 1, "visitor_pins": 3}
    assert {response.status_code for response in tried} == {200, 409}

    # Once it is someone else's pin, it no longer counts against her.
    ben = sites[1].guest()
    assert outcomes([ann.delete("pins/1"), ben.put("pins/1")]) == {"ok": 2}
    assert ann.put(f"pins/{ann.tell('g')[0]}").is_success


def test_dropping_the_cookie_gives_only_the_pins_and_mentions_of_an_address(pair):
    sites = pair(HeldModel(), pins=1, mentions=1, visitors_per_address=2)
    strangers = everywhere(sites, rooms=["lobby"] * 2)
    ids = strangers[0].tell(*"abcd")
    pins = race(*(partial(g.put, f"pins/{id_}") for g, id_ in zip(strangers, ids, strict=True)))
    assert outcomes(pins) == {"ok": 2, "address_pins": 2}
    mentions = race(*(partial(guest.say, "@bot hi") for guest in everywhere(sites)))
    assert outcomes(mentions) == {"ok": 2, "address_tank": 2}
    assert sites[0].guest("192.0.2.7").say("@bot hi").is_success


def test_pins_take_at_most_half_the_budget(pair, store):
    store.conversation("lobby", budget=400, tokenizer=words)
    guests = everywhere(pair(HeldModel()), addresses=True, rooms=["lobby"] * 2)
    ids = guests[0].tell(*(message["content"] for message in chatter(4, length=110)))
    tried = race(*(partial(g.put, f"pins/{id_}") for g, id_ in zip(guests, ids, strict=True)))
    assert outcomes(tried) == {"ok": 1, "pin_share": 3}
    assert outcomes([guests[0].put("budget", json={"tokens": 200})]) == {"pin_share": 1}
    notices = [commit["notice"] for commit in guests[0].get("commits").json()["commits"]]
    assert [notice["rule"] for notice in notices if notice] == ["pin_share"] * 4


def test_a_visitors_last_mention_goes_to_one_request_and_no_message_is_lost(pair):
    model = HeldModel()
    sites = pair(model, mentions=2)
    ann = sites[0].guest()
    ann.tell("@bot first")
    tabs = everywhere(sites, cookies=ann.cookies, addresses=True)
    tried = race(*(partial(tab.say, "@bot me!") for tab in tabs))
    assert outcomes(tried) == {"ok": 1, "mention_tank": 3}
    for tab, response in zip(tabs, tried, strict=True):
        kept = tab.message(response.json()["id"])
        assert kept["text"] == "@bot me!"
        if not response.is_success:
            assert response.status_code == 429
            assert 40 < int(response.headers["Retry-After"]) <= 60
            assert kept["notice"]["lifts"] == response.json()["error"]["lifts"]
    assert len(tabs[0].replies() + tabs[1].replies()) == len(model.requests) == 2


def test_a_tank_refills(serve):
    ann = serve(HeldModel(), mentions=1, mention_seconds=1).guest()
    ann.tell("@bot one")
    lifts = datetime.fromisoformat(ann.say("@bot two").json()["error"]["lifts"])
    until(lambda: datetime.now(UTC) > lifts)
    assert outcomes([ann.say("@bot three")]) == {"ok": 1}


def decisions(guest, count):
    until(lambda: guest.window()["counts"]["judged"] == count)
    return sorted(m["judgment"]["decision"] for m in guest.messages() if m["judgment"])


@pytest.mark.parametrize(
    ("limits", "rule"), [({"unprompted": 1, "cooldown": 0}, "room_tank"), ({}, "cooldown")]
)
def test_judgments_race_for_one_unprompted_reply(pair, limits, rule):
    judge, model = HeldJudge(), HeldModel()
    judge.go.clear()
    model.go.clear()  # Once it is given, a reply also covers the messages that were held.
    ann = pair(model, judge, **limits)[0].guest()
    ann.tell(*["0.9 0.9 anyone?"] * 4)
    until(lambda: len(judge.scenes) == 4)
    judge.go.set()
    assert decisions(ann, 4).count("reply") == 1
    model.go.set()
    assert len(ann.replies()) == 1
    # A reply that waits for the cooldown may be overtaken at any moment, but its refusal stays.
    notices = [commit["notice"] for commit in ann.get("commits").json()["commits"]]
    assert [notice["rule"] for notice in notices if notice].count(rule) == 3


def test_a_slow_judgment_that_lands_just_after_the_model_spoke_is_refused(serve):
    judge = HeldJudge()
    judge.go.clear()
    ann = serve(HeldModel(), judge).guest()
    (slow,) = ann.tell("0.9 0.9 anyone?")
    ann.say("@bot hello", "Ben")
    (reply,) = ann.replies()
    judge.go.set()
    assert decisions(ann, 1) == ["cooldown"]
    lifts = datetime.fromisoformat(ann.message(slow)["notice"]["lifts"])
    assert lifts == datetime.fromisoformat(reply["at"]) + timedelta(seconds=20)
    assert len(ann.replies()) == 1


def test_mentions_race_for_the_last_of_the_daily_cap(pair, store):
    model = HeldModel(price_per_token=0.001, reply_tokens=100)
    model.go.clear()
    guests = everywhere(pair(model, cap=0.75), addresses=True)
    tried = race(*(partial(guest.say, "@bot hello") for guest in guests))
    assert outcomes(tried) == {"ok": 1, "daily_cap": 3}
    refused = next(response for response in tried if not response.is_success)
    assert refused.status_code == 429
    assert refused.json()["error"]["lifts"].endswith("T00:00:00+00:00")
    assert store.spent_today() > 0.1  # The reply allowance alone, at its worst.

    model.go.set()
    assert len(guests[0].replies() + guests[1].replies()) == 1
    assert store.spent_today() == pytest.approx((model.count(model.requests[0]) + 2) * 0.001)


def test_judges_spend_under_the_same_cap(serve, store):
    judge = HeldJudge(cost=0.1)
    judge.go.clear()
    ann = serve(HeldModel(), judge, cap=0.25).guest()
    ann.tell(*["0.1 0.1 so"] * 3)
    until(lambda: [m["notice"]["rule"] for m in ann.messages() if m["notice"]] == ["daily_cap"] * 2)
    judge.go.set()
    assert decisions(ann, 1) == ["silent"]
    assert store.spent_today() == pytest.approx(0.1)


def test_a_reply_has_three_alternatives_and_each_spends_a_mention(pair):
    model = HeldModel()
    sites = pair(model, mentions=4)
    ann = sites[0].guest()
    ann.tell(*"abcd", "@bot well?")
    path = f"replies/{ann.replies()[0]['id']}/alternatives"
    tabs = everywhere(sites, cookies=ann.cookies, rooms=["lobby"] * 2)
    others = everywhere(sites, addresses=True, rooms=["lobby"] * 2)

    def ask(guests, *segments):
        asks = zip(guests, cycle(segments))
        return outcomes(race(*(partial(g.post, path, json={"without": s}) for g, s in asks)))

    assert ask(others, "m1") == {"ok": 1, "alternative_once": 3}
    assert ask([ann], "m2") == {"ok": 1}
    assert ask(tabs[:3], "m3", "m4", "system") == {"ok": 1, "alternatives": 2}
    assert len(ann.replies()[0]["alternatives"]) == 3
    assert outcomes([ann.say("@bot hi"), ann.say("@bot hi")]) == {"ok": 1, "mention_tank": 1}


def test_posts_race_for_the_last_of_an_addresss_burst(pair):
    guests = everywhere(pair(post_burst=2, post_rate=0.01))
    guests[0].tell("first")
    assert outcomes(race(*(partial(g.say, "me") for g in guests))) == {"ok": 1, "posting_rate": 3}
    assert len(guests[0].messages() + guests[1].messages()) == 2
