"""In tool work, what is worth recalling is a step: what was tried, together with how it ended."""

from collections.abc import Collection

from fanfold.memory.recall.cache import MessageCache
from fanfold.message import Message
from fanfold.store import Log

Group = tuple[Message, ...]

_MOST_RESULTS = 4


def around(messages: Collection[Message], log: Log, cached: MessageCache) -> dict[int, Group]:
    """Each result with its call, each call with its results, and any other message alone."""
    of_work = [message for message in messages if message.call or message.tool_calls]
    partners = {message.id: _partners(message) for message in of_work}
    near = cached.messages(log, {i for ids in partners.values() for i in ids if i in log.path})

    def step(message: Message) -> Group:
        found = [near[item] for item in partners[message.id] if item in near]
        if message.call:
            return (*found, message)
        return (message, *(result for result in found if result.call == message.id))

    return {m.id: step(m) if m.id in partners else (m,) for m in messages}


def _partners(message: Message) -> range:
    if message.call:
        return range(message.call, message.call + 1)
    # Results follow their call, though a person may get a word in between.
    results = min(len(message.tool_calls), _MOST_RESULTS)
    return range(message.id + 1, message.id + 1 + results + bool(results))
