"""The runtime of the built-in judge, on a small model of the same kind."""

import asyncio
import hashlib
import json
import threading
from types import SimpleNamespace

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from detector.errors import Unavailable
from detector.models.encoders import SentenceEncoder
from detector.models.protocol import LABEL, Question, choice, record, words
from detector.settings import EncoderSettings
from tests.support.loopback import LoopbackServer

pytestmark = pytest.mark.heavy

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRONT = "You moderate posts. A post is harmful if it attacks people. " * 5


@pytest.fixture(scope="module")
def decoder():
    from detector.models import weights
    from detector.models.decoder import Decoder

    return Decoder(SMALL, weights.folder_of(SMALL, threading.Event()), threading.Event())


@pytest.fixture
def read(decoder):
    """How many tokens the model reads in each of its runs."""
    counts = []
    table = decoder._model.get_input_embeddings()
    hook = table.register_forward_hook(lambda _, given, __: counts.append(given[0].numel()))
    yield counts
    hook.remove()


def question(text, **fields):
    return Question((), FRONT + text, record(label=choice(["benign", "harmful"]), **fields), None, 60, (LABEL,))


def test_integers_keep_the_product_despite_huge_inputs_and_whatever_else_is_in_the_call():
    import torch

    from detector.models.int8 import Int8Linear

    torch.manual_seed(0)
    plain, inputs = torch.nn.Linear(512, 64), torch.randn(6, 512)
    inputs[:, 7] = 60
    with torch.inference_mode():
        plain.weight[:, 7] = 0  # So that the product comes from the small inputs alone.
        layer = Int8Linear(plain.weight, plain.bias)
        assert (layer(inputs) - plain(inputs)).norm() < 0.1 * plain(inputs).norm()
        assert torch.allclose(layer(torch.cat([inputs, 1000 * inputs.abs()]))[:1], layer(inputs[:1]), atol=1e-4)


def test_a_label_takes_one_run_over_the_posts_own_words(decoder, read):
    [first] = decoder.answer([question("Post: Good morning")])
    read.clear()
    [second] = decoder.answer([question("Post: The train was late")])
    assert len(read) == 1 and read[0] < 20 < second.prompt_tokens
    assert json.loads(second.fields["text"])["label"] == ("harmful" if second.scores[0] > 0.5 else "benign")
    assert first.scores != second.scores


def test_the_cache_and_the_batch_leave_scores_as_they_are(decoder, monkeypatch):
    asked = [question(f"Post: {text}", reason=words(40)) for text in ("Hi", "I hate all of you people", "Rain " * 300)]
    together = decoder.answer(asked)
    monkeypatch.setattr(decoder, "_prefixes", None)
    for each, answer in zip(asked, together, strict=True):
        assert json.loads(answer.fields["text"])["reason"]
        assert answer.scores[0] == pytest.approx(decoder.answer([each])[0].scores[0], abs=0.1)


def test_rows_of_other_lengths_write_what_each_would_alone(decoder):
    texts = {"Repeat this word, and say no more: banana": "banana", "What is the capital of France? " * 4: "Paris"}
    answers = decoder.answer([Question((), text, None, None, 20) for text in texts])
    assert all(word.lower() in each.fields["text"].lower() for word, each in zip(texts.values(), answers, strict=True))


class Hub(LoopbackServer):
    def __init__(self):
        super().__init__(web.get("/api/models/{rest:.*}", self._list), web.get("/a/b/resolve/{_}/{file}", self._file))
        index = {"weight_map": {"x": "one.safetensors", "y": "two.safetensors"}}
        self.files = {"model.safetensors.index.json": json.dumps(index).encode()}
        self.files |= {"one.safetensors": b"1" * 5000, "two.safetensors": b"2" * 5000, "onnx.bin": b"unwanted"}
        self.asked = []

    async def _list(self, request):
        self.asked.append("list")
        return web.json_response(
            {"id": "a/b", "sha": "c" * 40, "siblings": [{"rfilename": name} for name in self.files]}
        )

    async def _file(self, request):
        body = self.files[request.match_info["file"]]
        self.asked += [request.match_info["file"]] if request.method == "GET" else []
        return web.Response(body=body, headers={"X-Repo-Commit": "c" * 40, "ETag": hashlib.sha1(body).hexdigest()})


@pytest.fixture
def hub(monkeypatch, tmp_path):
    from huggingface_hub import constants

    server = Hub().start()
    server.usual_cache = constants.HF_HUB_CACHE
    address = server.url.removesuffix("/v1")
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    yield server
    server.stop()


async def fetch():
    from detector.models import weights

    return await asyncio.to_thread(weights.folder_of, "a/b", threading.Event())


async def test_a_download_shows_its_progress_is_finished_if_cut_short_and_then_needs_no_network(hub):
    with capture_logs() as logs:
        folder = await fetch()
    assert [each["event"] for each in logs].count("downloading") == 3 and "onnx.bin" not in hub.asked
    (folder / "two.safetensors").resolve().unlink()
    (folder / "two.safetensors").unlink()
    assert (await fetch() / "two.safetensors").read_bytes() == hub.files["two.safetensors"]
    hub.asked.clear()
    assert await fetch() == folder and not hub.asked


def test_the_encoders_too_need_no_network_once_they_are_cached(real_encoders, hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", hub.usual_cache)
    hub.stop()
    assert len(SentenceEncoder(EncoderSettings().text, "encoders.text").encode(["Good morning"])) == 1


async def test_a_disk_that_is_too_small_is_named_before_the_download(hub, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=9000))
    with pytest.raises(Unavailable, match=r"a/b needs .* GB of disk.* set HF_HOME"):
        await fetch()
    assert "one.safetensors" not in hub.asked


@pytest.mark.parametrize(("available", "limit"), [(2 * 10**9, "max"), (10**12, str(2 * 10**9))])
def test_too_little_memory_is_said_on_a_machine_and_in_a_container(monkeypatch, tmp_path, available, limit):
    from detector.models import weights

    (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(weights, "_CGROUP", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=available))
    with pytest.raises(Unavailable, match=r"needs 4\.5 GB of memory, .* or set judge\.url"):
        weights.require_memory("a/b", 3 * 10**9)
