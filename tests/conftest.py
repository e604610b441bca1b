import functools
import gc
import os

# Workers share the cores, so each computes on one, and a kernel's threads sleep rather than spin while they wait.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("NUMBA_NUM_THREADS", str(max(2, os.cpu_count())))
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw")) % len(cores)]])

import pytest
import torch
from hypothesis import settings

# Triton reads this as it is imported, which transformers may do.
os.environ.setdefault("TRITON_INTERPRET", "0" if torch.cuda.is_available() else "1")


from support.models import SMOL, save_tiny_model, smol_tokenizer
from support.servers import serving

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each collection, which every engine's start-up asks for, would walk all the libraries' objects


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return functools.cache(lambda family: save_tiny_model(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def long_model(tmp_path_factory):
    """Quick, and with room for a reply that outlasts any test."""
    return save_tiny_model(tmp_path_factory.mktemp("long"), "llama", max_position_embeddings=32768)


@pytest.fixture(scope="session")
def stock_tokenizer():
    return smol_tokenizer()


@pytest.fixture(scope="session")
def server():
    with serving(SMOL, "--context-length", 2048, "--max-tokens", 1500, "--kv-cache-gib", 0.5) as running:
        yield running


@pytest.fixture(scope="session")
def llm():
    from counterpoint import LLM

    return LLM(SMOL, kv_cache_gib=0.25)
