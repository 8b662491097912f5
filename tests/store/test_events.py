from fanfold.store import events


def test_events_are_read_back_by_kind_and_not_inherited(store):
    chat = store.conversation("a")
    for number in range(1, 5):
        with chat.edit("test") as edit:
            events.add(edit.commit, "step", number=number)
            events.add(edit.commit, "said", f"\0 {number} \ud83d", author="Ann", message=number)

    with chat.log() as log:
        first, second, *_ = steps = events.after(log, "step")
        assert [event.number for event in steps] == [1, 2, 3, 4]
        assert events.after(log, "step", first.seq, most=1) == [second]
        assert events.latest(log, "step", 2) == steps[2:]
        assert events.latest(log, "step", 5, before=second.seq) == [first]
        said = events.last(log, "said")
        assert (said.text, said.author, said.message) == ("\0 4 \ud83d", "Ann", 4)
        assert events.last(log, "other") is None
    with chat.branch("b").log() as log:
        assert events.last(log, "step") is None
