"""Labelling an old log afresh, so that it gains by better weights."""

from fanfold.memory import labels
from fanfold.memory.directives import standing
from fanfold.store import Log, Note, batches, derived, schema
from fanfold.window import Window

_AT_ONCE = 500


def relabel(log: Log, scratch: Window) -> list[Note]:
    """Store new labels and a new index, and give the directives that were missed before.

    The log is replayed through an empty window. No directive is taken away, and none that a person
    has removed comes back.
    """
    connection, owners, last = log.connection, derived.owners(log), log.last(schema.messages)
    for start in range(1, last + 1, _AT_ONCE):
        labelled = []
        live = [item for item in range(start, start + _AT_ONCE) if item in log.path]
        # A stream's batches are data, and were never labelled.
        for message in log.messages(batches.other_messages(log, live)).values():
            labelled.append(labels.label(scratch, message))
            scratch.messages = dict(list(scratch.messages.items())[-standing.RECENT :])
            scratch.messages[message.id], scratch.newest = labelled[-1], message.id
        for owner in owners if labelled else ():
            derived.relabel(connection, owner, labelled)
    for owner in owners:
        derived.reindex(connection, owner)
        derived.refresh_windows(connection, owner)
    known = derived.ever_noted(log)
    return [note for note in scratch.directives() if note.message not in known]
