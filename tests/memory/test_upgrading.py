"""An outdated index and outdated labels are derived afresh when the store opens."""

import fanfold
from fanfold.store import schema
from support.talk import chatter, text_of, user, words

RUSSIAN = "Отныне всегда отвечай по-русски."
GERMAN = "From now on, answer in German."


def make_old(store):
    with store.database.writing() as connection:
        connection.execute(schema.conversations.update().values(derived=0))
        connection.execute(schema.messages.update().values(revises=0, trusted=True))
        connection.execute(schema.postings.delete())


def test_an_old_log_gains_directives_labels_and_search(location):
    with fanfold.open(location) as store:
        chat = store.conversation("c", budget=800, tokenizer=words)
        chat.append(RUSSIAN, trusted=False)  # Missed, as by a weaker classifier.
        chat.extend([GERMAN, "Never use emojis.", "Oops, I meant 8443.", "Мы купили собаку."])
        chat.remove_directive(3)
        chat.rate(5, 0)
        chat.extend(chatter(100))
        chat.branch("branch").append(user("Hello again."))
        make_old(store)

    for _ in range(2):
        with fanfold.open(location) as store:
            for chat in store.conversations():
                assert [directive.text for directive in chat.directives()] == [RUSSIAN, GERMAN]
                prompt = text_of(chat.prompt())
                assert prompt.index(RUSSIAN) < prompt.index(GERMAN)
                assert [hit.id for hit in chat.search("собаке")] == [5]
                assert (chat.message(4).revises > 2, chat.message(5).importance) == (True, 0)
            assert store.verify() == []


def test_a_branch_upgrades_what_it_inherits_from_a_purged_conversation(location):
    with fanfold.open(location) as store:
        chat = store.conversation("c")
        chat.append("Мы купили собаку.")
        chat.branch("branch")
        store.purge(conversation="c")
        make_old(store)
    with fanfold.open(location) as store:
        assert [hit.id for hit in store.conversation("branch").search("собаке")] == [1]
        assert store.verify() == []
