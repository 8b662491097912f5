"""What any release stored opens whole, and every face can go on from it."""

import gzip
import json
from contextlib import closing

import pytest

import fanfold
from fanfold.agent.controls import Phase
from fanfold.room.host import check_public
from fanfold.store import backup
from fanfold.store.database import Database
from support.agents import GOAL, Bench, finish
from support.ledgers import Desk, ledger
from support.proxied import Upstream, proxied, reply_to
from support.releases import FOLDER, HISTORY, contents, unpacked
from support.rooms import HeldModel, Site
from support.talk import text_of


@pytest.fixture(
    params=sorted(int(path.name.split(".")[0]) for path in FOLDER.glob("*.sqlite.gz")),
    ids="format {}".format,
)
def released(request):
    return request.param


@pytest.fixture
def old(released, tmp_path):
    return unpacked(FOLDER / f"{released}.sqlite.gz", tmp_path / "old.db")


def test_it_opens_whole_and_moves_to_either_database(released, old, location):
    expected = json.loads(gzip.decompress((FOLDER / f"{released}.json.gz").read_bytes()))
    with closing(Database(old)) as source, closing(Database(location)) as target:
        backup.copy(source, target)
    for place in (old, location):
        with fanfold.open(place) as store:
            assert contents(store) == expected
            assert store.verify() == []


def test_every_face_goes_on_from_it(old, tmp_path):
    text, totals = ledger(90)
    assert Desk(tmp_path, old).run(text, script=None)["state"] == totals
    with fanfold.open(old) as store:
        names = [chat.name for chat in store.conversations()]
        chat = store.conversation("talk")
        assert [hit.id for hit in chat.search("会议")] == [4]
        assert "The heron, yesterday." in text_of(chat.prompt("Tell me about the heron"))

        bench = Bench(store, tmp_path)
        assert bench.run([finish()]).state is Phase.DONE
        assert GOAL in bench.prompts()[0]
        with Upstream(window=4000) as upstream, proxied(store, upstream) as client:
            reply_to(client, HISTORY)
        check_public(store, "lobby", ())
        with Site(store, HeldModel()) as site:
            site.guest().tell("@bot still there?")
            assert len(site.guest().replies()) == 2
        assert [chat.name for chat in store.conversations()] == names
        assert store.verify() == []
