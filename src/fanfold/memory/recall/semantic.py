"""The extra `semantic`: MiniLM, which finds more than the static embedding and is far slower.

Each message is embedded once, outside any transaction, and the vector is kept in the store. Only
the latest are compared with a request, which keeps a turn's cost flat. Older ones are found as they
are without it.
"""

import re
import threading
from collections.abc import Collection
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Any

from fanfold.errors import InvalidInput, ModelError
from fanfold.store import Database, Log, vectors
from fanfold.text.markup import valid

if TYPE_CHECKING:
    from numpy.typing import NDArray

MODEL = "Xenova/all-MiniLM-L6-v2"
REACH = 20_000
_DIMENSIONS = 384
_MOST_TOKENS = 160
_AT_ONCE = 200
_NEAREST = 300
_PULL_OF_THE_BEST, _LENT_BY_THE_PREVIOUS = 0.6, 0.5


class _Embedder:
    def __init__(self) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer
        except ImportError:
            raise InvalidInput(
                "--semantic needs the `semantic` extra: pip install '.[semantic]' in "
                "fanfold's folder, or turn it off with --no-semantic"
            ) from None
        self._tokenizer = Tokenizer.from_file(_download("tokenizer.json"))
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        self._tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The other cores may be running the chat model.
        self._session = onnxruntime.InferenceSession(
            _download("onnx/model_quantized.onnx"), options
        )

    def __call__(self, text: str) -> "NDArray[Any]":
        import numpy as np

        ids = np.array([self._tokenizer.encode(valid(text[: _MOST_TOKENS * 8])).ids], np.int64)
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vector = self._session.run(None, feed)[0][0].mean(axis=0)
        # A byte for each number. Those of a unit vector this long stay well under a third.
        return np.asarray(
            np.clip(vector / np.linalg.norm(vector) * 400, -127, 127).round(), np.int8
        )


def _download(file: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(MODEL, file), str):
        return cached
    try:
        return hf_hub_download(MODEL, file)
    except Exception as error:  # The hub's client raises many unrelated kinds.
        raise ModelError(f"cannot download the embedding model {MODEL}: {error}") from error


embedder = cache(_Embedder)


class Meanings:
    """One conversation's latest vectors, remembered between turns."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ids: list[int] = []
        self._packed = b""

    @staticmethod
    def catch_up(database: Database, conversation: int) -> None:
        """Embed the messages within reach that have no vector yet."""
        while True:
            with database.log(conversation) as log:
                after = max(vectors.last(log), log.path.newest - REACH)
                messages = log.messages(islice(log.path.after(after), _AT_ONCE))
            if not messages:
                return
            embedded = {item: embedder()(m.full_text).tobytes() for item, m in messages.items()}
            with database.writing() as connection:
                vectors.add(connection, conversation, embedded)

    def near(self, log: Log, text: str, speakers: Collection[str], before: int) -> dict[int, float]:
        """The closest messages, by how many standard deviations closer than average each is."""
        import numpy as np

        with self._lock:
            rows = vectors.after(log, self._ids[-1] if self._ids else before - REACH)
            self._ids = (self._ids + [item for item, _ in rows])[-REACH:]
            packed = self._packed + b"".join(vector for _, vector in rows)
            self._packed = packed = packed[-REACH * _DIMENSIONS :]
            ids = np.array(self._ids)
        if (usable := int(np.searchsorted(ids, before))) < 2:
            return {}
        matrix = np.frombuffer(packed, np.int8).reshape(-1, _DIMENSIONS)[:usable]
        asked = embedder()(_in_the_first_person(text, speakers))
        closeness = np.einsum("ij,j->i", matrix, asked, dtype=np.int32)
        # Asking again from among the best answers finds others that are worded like them.
        asked = asked + _PULL_OF_THE_BEST * matrix[np.argsort(-closeness)[:3]].mean(axis=0)
        closeness = np.einsum("ij,j->i", matrix, asked.astype(np.int32), dtype=np.int32)
        stands_out = np.clip((closeness - closeness.mean()) / (closeness.std() or 1), 0, None)
        blended = stands_out + _LENT_BY_THE_PREVIOUS * (np.roll(stands_out, 1) - stands_out)
        stands_out = np.maximum(stands_out, blended)
        return {int(ids[i]): float(stands_out[i]) for i in np.argsort(-stands_out)[:_NEAREST]}


def _in_the_first_person(text: str, speakers: Collection[str]) -> str:
    """People say "I" of themselves, so their names would only match those who address them."""
    if not speakers:
        return text
    names = re.compile(rf"\b(?:{'|'.join(map(re.escape, sorted(speakers)))})('s)?\b")
    return names.sub(lambda match: "my" if match[1] else "I", text)
