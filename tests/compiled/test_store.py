"""The maps' files."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from counterpoint import LLM
from counterpoint.compiled import store

FACTORS = {"encoder": np.arange(6, dtype=np.float32).reshape(2, 3).T, "offset": np.ones(2, np.float32)}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_a_file_reads_as_it_was_written_or_counts_as_missing(tmp_path, data):
    store.write(path := tmp_path / "map.safetensors", FACTORS, 0.75)
    whole = path.read_bytes()
    np.testing.assert_equal(store.read(path), FACTORS | {"fidelity": [0.75]})
    at, flip = data.draw(st.integers(0, len(whole) - 1)), data.draw(st.integers(1, 255))
    path.write_bytes(whole[:at])
    assert store.read(path) is None
    path.write_bytes(whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :])
    if (found := store.read(path)) is not None:  # the header ends in white space
        np.testing.assert_equal(found, FACTORS | {"fidelity": [0.75]})


@pytest.mark.parametrize("change", ["weights", "quantize", "chat_template"])
def test_a_map_belongs_to_one_model(tiny_model, tmp_path, change):
    (template := tmp_path / "t.jinja").write_text("{% for each in messages %}{{ each.content }};{% endfor %}")
    same = {"model": tiny_model("llama"), "guard": "off", "kv_cache_gib": 0.01, "device": "cpu"}
    other = {"weights": {"model": tiny_model("mistral")}, "quantize": {change: "int8"}}.get(change, {change: template})
    first, again, second = (LLM(**each).frontend.info.maps_folder for each in (same, same, same | other))
    assert first == again != second
