import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import gguf
import huggingface_hub.constants
import numpy as np
import pytest

from fanfold.errors import InvalidInput, ModelError
from fanfold.models.weights import DEFAULT_GGUF, DEFAULT_SAFETENSORS, find
from support.fake_servers import FakeHub, Response

DATA = b"GGUF" + bytes(range(256)) * 400
ONE_FILE = {"acme/tiny": {"tiny.gguf": DATA}}


def ignore(progress):
    pass


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.setenv("FANFOLD_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub.constants, "DOWNLOAD_CHUNK_SIZE", 10_000)
    with ExitStack() as stack:

        def serve(repositories):
            server = stack.enter_context(FakeHub(repositories))
            monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", server.root)
            files = server.root + "/{repo_id}/resolve/{revision}/{filename}"
            monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
            return server

        yield serve


def safetensors_model(**changes):
    """One attention matrix in BF16, each of whose rows is filled with its own number."""
    rows = np.repeat(np.arange(8, dtype="<f4"), 32)
    data = (rows.view("<u4") >> 16).astype("<u2").tobytes()
    entry = {"dtype": "BF16", "shape": [8, 32], "data_offsets": [0, len(data)]}
    header = json.dumps({"model.layers.0.self_attn.q_proj.weight": entry}).encode()
    config = {
        "model_type": "smollm3",
        "hidden_size": 32,
        "head_dim": 4,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 128,
        "rope_theta": 1e4,
        "rms_norm_eps": 1e-5,
        "vocab_size": 4,
    }
    tokenizer = {
        "model": {"vocab": {"a": 0, "aa": 1}, "merges": [["a", "a"]]},
        "added_tokens": [{"id": 2, "content": "<|im_end|>", "special": True}],
    }
    return {
        "config.json": json.dumps(config | changes).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors": len(header).to_bytes(8, "little") + header + data,
    }


def test_the_size_is_told_first_and_a_cached_model_needs_no_hub(serve):
    server, reports = serve(ONE_FILE), []
    weights = find("acme/tiny", reports.append)
    assert weights.path.read_bytes() == DATA
    assert reports[0].text == "Downloading acme/tiny (1 MB)"
    assert (reports[0].done, reports[-1].done, reports[-1].total) == (0, len(DATA), len(DATA))
    server.calls.clear()
    assert find("acme/tiny", ignore) == weights
    assert server.calls == []


def test_a_broken_connection_is_resumed_with_steady_progress(serve, capsys):
    server, reports = serve(ONE_FILE), []
    server.cut = 30_000
    assert find("acme/tiny", reports.append).path.read_bytes() == DATA
    assert server.sent == len(DATA)
    done = [report.done for report in reports]
    assert done == sorted(done)
    assert {30_000, 40_000} < set(done)
    assert "%" not in capsys.readouterr().err


def test_a_cache_made_by_the_first_release_is_used_and_tidied(serve, tmp_path):
    server = serve({"acme/two": {"m-Q4_0.gguf": DATA, "m-Q8_0.gguf": DATA}})
    (folder := tmp_path / "models/acme--two").mkdir(parents=True)
    (folder / "m-Q4_0.gguf").write_bytes(DATA)
    (folder / "default.ready").write_text("m-Q4_0.gguf")
    (folder / "m-Q8_0.gguf.0123456789ab.partial").write_bytes(DATA[:100])
    assert (find("acme/two", ignore).path, server.calls) == (folder / "m-Q4_0.gguf", [])
    assert (find("acme/two:Q4_0", ignore).path, server.sent) == (folder / "m-Q4_0.gguf", 0)
    assert find("acme/two:Q8_0", ignore).path.read_bytes() == DATA
    assert not list(folder.glob("*.partial"))


def test_a_damaged_download_is_thrown_away(serve, tmp_path):
    serve(ONE_FILE).routes["GET /acme/tiny/resolve/main/tiny.gguf"] = Response(DATA[::-1])
    with pytest.raises(ModelError, match="damaged"):
        find("acme/tiny", ignore)
    assert not list(tmp_path.rglob("tiny.gguf"))


def test_two_at_once_download_once(serve):
    server = serve(ONE_FILE)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(find, ["acme/tiny"] * 2, [ignore] * 2)
    assert (first, server.sent) == (second, len(DATA))


def test_a_quantisation_or_file_can_be_chosen(serve):
    parts = ["big/m-F16-00001-of-00002.gguf", "big/m-F16-00002-of-00002.gguf"]
    names = ["m-BF16.gguf", "m-Q4_K_M.gguf", "m-Q8_0.gguf", "mmproj-F16.gguf", *parts]
    serve({"acme/many": dict.fromkeys(names, DATA)})
    assert find("acme/many", ignore).path.name == "m-Q4_K_M.gguf"
    assert find("acme/many:q8_0", ignore).path.name == "m-Q8_0.gguf"
    assert find("acme/many/m-BF16.gguf", ignore).path.name == "m-BF16.gguf"
    first = find("acme/many:F16", ignore).path
    assert first.name == "m-F16-00001-of-00002.gguf"
    assert first.with_name("m-F16-00002-of-00002.gguf").exists()
    with pytest.raises(InvalidInput, match=r"m-Q8_0\.gguf"):
        find("acme/many:Q2_K", ignore)


def test_the_default_prefers_a_ready_file(serve):
    serve({DEFAULT_GGUF: {"SmolLM3-Q4_K_M.gguf": DATA, "SmolLM3-f16.gguf": DATA}})
    assert find(None, ignore).path.name == "SmolLM3-Q4_K_M.gguf"


def test_the_default_is_converted_where_the_ready_file_is_refused(serve, tmp_path):
    server = serve({DEFAULT_SAFETENSORS: safetensors_model()})
    (tensor,) = gguf.GGUFReader(find(None, ignore).path).tensors
    rows = gguf.dequantize(tensor.data, tensor.tensor_type)[:, 0]
    assert (tensor.name, rows.round().tolist()) == ("blk.0.attn_q.weight", [0, 2, 1, 3, 4, 6, 5, 7])
    assert not list(tmp_path.rglob("*.safetensors"))
    server.calls.clear()
    assert find(None, ignore).converted
    assert server.calls == []


def test_an_interrupted_conversion_is_redone_without_downloading_again(serve, tmp_path):
    def interrupt(progress):
        if progress.text.startswith("Converting"):
            raise KeyboardInterrupt

    server = serve({"acme/raw": safetensors_model()})
    with pytest.raises(KeyboardInterrupt):
        find("acme/raw", interrupt)
    assert not list(tmp_path.rglob("*.gguf*"))
    server.sent = 0
    assert find("acme/raw", ignore).converted
    assert server.sent == 0


def test_an_unconvertible_model_is_refused_before_its_weights_are_fetched(serve):
    server = serve({"acme/raw": safetensors_model(model_type="gemma")})
    with pytest.raises(ModelError, match="name a GGUF"):
        find("acme/raw", ignore)
    assert not any("safetensors" in call.route for call in server.calls)


def test_what_is_not_a_model_is_explained(serve, tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The hub's client retries for long.
    server = serve({"acme/empty": {"README.md": b"Hello"}})
    (tmp_path / "notes.gguf").write_text("Hello")
    for source, said in [
        (str(tmp_path / "notes.gguf"), "not a GGUF file"),
        ("models/missing.gguf", "neither a GGUF file nor a repository"),
        ("acme/absent", "refused acme/absent"),
        ("acme/empty", "holds neither"),
    ]:
        with pytest.raises((InvalidInput, ModelError), match=said):
            find(source, ignore)
    server.__exit__()
    with pytest.raises(ModelError, match="cannot reach"):
        find("acme/empty", ignore)
