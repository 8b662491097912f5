"""Requests as real clients write them, in each wire format."""

from fanfold.formats import CODECS, Request


def request_body(wire_format, messages, tools=(), reply_tokens=200, **fields):
    """Anthropic's cache marker moves on to the newest message, as it does in Claude Code."""
    request = Request(messages, tools, stable=len(messages))
    encoded = CODECS[wire_format].encode(request)
    body = {"model": "test"} | {name: value for name, value in encoded.items() if value}
    if wire_format == "responses":
        return body | {"max_output_tokens": reply_tokens, "store": False} | fields
    return body | {"max_tokens": reply_tokens} | fields


def path_of(wire_format):
    return f"/v1/{CODECS[wire_format].path}"
