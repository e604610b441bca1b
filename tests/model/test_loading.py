"""Checkpoints that need care, and where their weights go."""

import shutil

import pytest
import torch

from counterpoint import LLM, Request, RequestError, StartupError
from counterpoint.model import devices
from counterpoint.system.resources import GIB
from support.models import save_tiny_model, tiny_config


def test_a_model_is_spread_only_when_one_gpu_is_too_small(monkeypatch):
    monkeypatch.setattr(devices, "free_memory", lambda device: 24 * GIB)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    cuda = torch.device("cuda")
    assert devices.place_weights(16 * GIB, cuda) == {"device_map": cuda}
    assert devices.place_weights(30 * GIB, cuda) == {"device_map": "balanced", "max_memory": {0: 22 * GIB, 1: 22 * GIB}}
    for size, device in [(50, cuda), (30, torch.device("cuda:1"))]:
        with pytest.raises(StartupError, match="Too little memory"):
            devices.place_weights(size * GIB, device)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (tiny_config("llama", hidden_size=2**16, intermediate_size=2**22), "Too little memory"),
        (tiny_config("llama", num_hidden_layers=3), "lacks 16 of its weights"),
    ],
)
def test_a_model_that_cannot_be_served(tiny_model, tmp_path, config, words):
    shutil.copytree(tiny_model("llama"), tmp_path, dirs_exist_ok=True)
    config.save_pretrained(tmp_path)
    with pytest.raises(StartupError, match=words):
        LLM(tmp_path)


def test_longrope_is_served_only_where_requests_cannot_affect_each_other(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
    llm = LLM(save_tiny_model(tmp_path, "phi3", rope_parameters=rope, original_max_position_embeddings=256))
    with pytest.raises(RequestError, match="maximum context length is 256"):
        llm.generate([Request(messages=[{"role": "user", "content": " word" * 300}])])
