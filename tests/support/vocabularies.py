"""Real tokenizers, from the model hub."""

from functools import cache

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from support.servers import unavailable


@cache
def counter(repository):
    try:
        tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    except OSError as error:
        unavailable(f"{repository} cannot be downloaded: {error}")
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False).ids)
