"""What a server's complaint means. Every form of "too long" becomes ContextOverflow."""

import json
import re

from fanfold.errors import ContextOverflow, ModelError

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|input is too long"
    r"|maximum (context|prompt|model) length|(exceed|longer than|greater than|larger than|overflow)"
    r".{0,60}context[ _](length|size|window|limit)|context (length|size|window).{0,30}exceeded"
    r"|context length of only|input token count.{0,30}exceeds|exceeded model token limit"
    r"|>= n_ctx|reduce the length of the messages",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:n_ctx\W+|maximum (?:context|prompt|model) length (?:is|of) |context (?:size|length) \("
    r"|context length of only |context limit: \d+ \+ \d+ > |tokens > |tokens allowed \()(\d{1,9})"
)
_PROMPT = re.compile(
    r"(?:n_prompt_tokens\W+|n_keep\W+|too long: |context limit: |resulted in |keep the first "
    r"|request \(|token count \()(\d{1,9})"
    r"|\b(\d{1,9}) (?:input tokens|in the messages|of text input)"
)
_BUSY = re.compile(
    r"overloaded|rate_limit|\b(api|server|timeout|unavailable)_error|provider_unavailable"
)
# llama.cpp and Ollama answer 500 when it is the model's own tool call that is broken.
_UNPARSED = re.compile(
    r"(?i:pars(?:e|ing) (?:tool.call|input))|model produced output that does not"
)
_REJECTING = (400, 413, 422, 500)
_LONGEST = 600


class Failure(ModelError):
    """A failed call. `transient` means that the same call may work in a moment."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        transient: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.transient = transient
        self.retry_after = retry_after


class Rejection(Failure):
    """The server would not take the request, and its reason is not one that is known here."""


class UnparsedCall(Failure):
    """The server could not read the model's tool call. The same prompt may well fail again."""


def failure(
    server: str, body: object, status: int | None = None, retry_after: float | None = None
) -> ModelError:
    """The error for a response with this status, or for an error event if there is none."""
    error = body.get("error") or body if isinstance(body, dict) else body
    whole = json.dumps(error)
    if status is None and isinstance(error, dict) and isinstance(error.get("code"), int):
        status = error["code"]
    said = " ".join(_words(error).split())[:_LONGEST] or "no reason given"
    message = f"{server} answered {f'HTTP {status}' if status else 'with an error'}: {said}"
    if status != 429 and _OVERFLOW.search(whole):
        return ContextOverflow(
            message, prompt_tokens=_number(_PROMPT, whole), window=_number(_WINDOW, whole)
        )
    if status in (None, 500) and _UNPARSED.search(whole):
        return UnparsedCall(message, status=500)
    if status is None:
        transient = bool(_BUSY.search(whole))
    else:
        transient = status in (408, 429) or (status >= 500 and status != 501)
    # These two come with a status that otherwise means "try again".
    if "insufficient_quota" in whole or "Jinja Exception" in whole:
        transient = False
    is_rejection = status in _REJECTING or (status is None and not transient)
    kind = Rejection if is_rejection and "insufficient_quota" not in whole else Failure
    return kind(message, status=status, transient=transient, retry_after=retry_after)


def _words(error: object) -> str:
    if not isinstance(error, dict):
        return str(error)
    words = str(error.get("message") or error.get("detail") or json.dumps(error))
    # OpenRouter says only "Provider returned error", and puts the provider's words here.
    metadata = error.get("metadata")
    return f"{words} {metadata.get('raw', '')}" if isinstance(metadata, dict) else words


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(match[match.lastindex or 0]) if match else None
