"""Safetensors to GGUF for the SmolLM families, one tensor in memory at a time and with no torch.

A model whose arithmetic or tokenizer differs from theirs is refused, since converting it anyway
would give a file that loads and talks nonsense.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Quantization
from numpy.typing import NDArray

from fanfold.errors import ModelError
from fanfold.message import Json

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "smollm3": gguf.MODEL_ARCH.SMOLLM3}
_DTYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}
_BLOCK = 32
_END_OF_TURN = "<|im_end|>"
# Four bits a weight ruins smaller models, which are cheap to run at eight.
_FOUR_BITS_FROM = 1_000_000_000


@dataclass(frozen=True)
class _Tensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    file: Path
    offset: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self) -> NDArray[np.float32]:
        raw = np.fromfile(self.file, _DTYPES[self.dtype], self.size, offset=self.offset)
        if self.dtype == "BF16":  # The top half of a float32.
            raw = np.left_shift(raw, 16, dtype=np.uint32).view(np.float32)
        return raw.astype(np.float32, copy=False).reshape(self.shape)


def check(config: Json, tokenizer: Json) -> None:
    """Refuse a model that cannot be converted, before its weights are fetched."""
    if (
        config.get("model_type") not in _ARCHITECTURES
        or config.get("rope_scaling")
        or _pre_tokenizer(config, tokenizer) is None
        or _END_OF_TURN not in (token["content"] for token in tokenizer.get("added_tokens", ()))
    ):
        raise ModelError(
            "only the SmolLM2 and SmolLM3 families can be converted from safetensors: "
            "name a GGUF repository or file instead"
        )


def convert(
    config: Json,
    tokenizer: Json,
    shards: Sequence[Path],
    target: Path,
    advance: Callable[[int, int], None],
) -> None:
    """Write `target`, calling `advance` with the bytes written so far and in all."""
    architecture = _ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    tensors = [tensor for shard in shards for tensor in _tensors(shard)]
    large = sum(tensor.size for tensor in tensors) >= _FOUR_BITS_FROM

    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture])
    _describe_model(writer, config)
    _describe_tokenizer(writer, config, tokenizer)
    done = total = 0
    for tensor in tensors:
        name = names.get_name(tensor.name, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise ModelError(f"cannot convert the unknown tensor {tensor.name}")
        kind = _quantization(tensor, large)
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, kind)
        total += size
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            advance(done, total)
            data = gguf.quantize(_arranged(tensor, config), _quantization(tensor, large))
            writer.write_tensor_data(data)
            done += data.nbytes
    finally:
        writer.close()
    advance(done, total)


def _tensors(shard: Path) -> Iterator[_Tensor]:
    with shard.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, shard.stat().st_size)))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        offset = 8 + length + entry["data_offsets"][0]
        yield _Tensor(name, entry["dtype"], tuple(entry["shape"]), shard, offset)


def _quantization(tensor: _Tensor, large: bool) -> Quantization:
    if len(tensor.shape) == 1 or tensor.shape[-1] % _BLOCK:
        return Quantization.F32
    return Quantization.Q4_0 if large and ".layers." in tensor.name else Quantization.Q8_0


def _arranged(tensor: _Tensor, config: Json) -> NDArray[np.float32]:
    """llama.cpp rotates adjacent pairs of a head's rows, where transformers pairs its halves."""
    data = tensor.read()
    if ".q_proj." in tensor.name or ".k_proj." in tensor.name:
        halves = data.reshape(-1, 2, _head_size(config) // 2, *tensor.shape[1:])
        return halves.swapaxes(1, 2).reshape(tensor.shape)
    return data


def _head_size(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _describe_model(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    tokens = [f"[PAD{index}]" for index in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index], kinds[index] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    merges: list[Any] = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(_pre_tokenizer(config, tokenizer)))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokens.index(_END_OF_TURN))
    if config.get("bos_token_id") is not None:
        writer.add_bos_token_id(config["bos_token_id"])
    writer.add_add_bos_token(False)


def _pre_tokenizer(config: Json, tokenizer: Json) -> str | None:
    """llama.cpp's name for the way that text is split before merging."""
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    if [step["type"] for step in steps] == ["Digits", "ByteLevel"]:
        return "smollm"
    return "llama-bpe" if config["model_type"] == "smollm3" else None
