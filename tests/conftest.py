import functools
import os

import pytest
import torch
from hypothesis import settings

# Triton reads this as it is imported, which transformers may do.
os.environ.setdefault("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")

from tests.models import SMOL, save_tiny_model
from tests.servers import serving

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return functools.cache(lambda family: save_tiny_model(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def server():
    with serving(SMOL, "--context-length", 2048, "--max-tokens", 1500, "--kv-cache-gib", 0.5) as running:
        yield running


@pytest.fixture(scope="session")
def llm():
    from counterpoint import LLM

    return LLM(SMOL, kv_cache_gib=0.25)
