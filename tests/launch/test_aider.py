"""The shape of Aider's requests, which no other client has: its files move behind each turn."""

from support.proxied import Upstream, proxied, reply_to
from support.talk import assistant, user


def test_a_session_stays_one_conversation_and_no_stale_file_reaches_the_model(store):
    done = [user("An example"), assistant("Its answer")]
    with Upstream(window=8000) as upstream, proxied(store, upstream) as client:
        for turn in range(6):
            files = [user(f"notes.txt holds version {turn}"), assistant("Ok, I will edit those.")]
            sent = [*done, *files, user(f"Task {turn}\n\nReturn each file whole.")]
            upstream.replies.append(f"Version {turn + 1}")
            reply = reply_to(client, sent, {"x-fanfold-conversation": "aider"})
            assert upstream.requests[-1]["messages"] == sent
            done += [user(f"Task {turn}"), reply, user("I updated the files."), assistant("Ok.")]
    assert len(list(store.conversations())) == 1
