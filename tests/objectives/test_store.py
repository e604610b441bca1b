"""Writing objective files."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterpoint import RequestError
from counterpoint.objectives import store
from counterpoint.objectives.files import Objective, read_objective
from counterpoint.objectives.registry import Registry
from support.calls import PIRATE
from support.servers import wait_until

prompts = st.text(st.characters(codec="utf-8") | st.sampled_from("\n\r\x85\u2028 :#'\"-"), min_size=1).map(
    "a{}b".format
)


@given(prompts, st.sampled_from(["no", "null", "1.0", "~"]))
def test_any_text_survives_the_file(tmp_path_factory, expert, adversary):
    objective = Objective(expert=expert, adversary=adversary, provenance={"note": expert[:100].strip()})
    assert (
        read_objective(store.save(tmp_path_factory.getbasetemp() / "any", "x", objective, overwrite=True)) == objective
    )


def test_a_write_survives_kill_9(tmp_path):
    code = """
import itertools, pathlib, sys
from counterpoint.objectives import files, store
for letter in itertools.cycle("ab"):
    store.save(pathlib.Path(sys.argv[1]), "x", files.Objective(expert=letter * 16000, adversary="c"), True)
"""
    for attempt in range(5):
        (tmp_path / "x.yaml").unlink(missing_ok=True)
        writer = subprocess.Popen([sys.executable, "-c", code, tmp_path])
        wait_until((tmp_path / "x.yaml").exists)
        time.sleep(0.007 * attempt)
        writer.kill()
        writer.wait()
        assert Registry(tmp_path).own["x"].expert in ("a" * 16000, "b" * 16000)


def test_a_write_replaces_a_link_instead_of_following_it_out_of_the_folder(tmp_path):
    outside, inside = tmp_path / "outside.txt", tmp_path / "objectives"
    outside.write_text("untouched")
    inside.mkdir()
    (inside / "x.yaml").symlink_to(outside)
    store.save(inside, "x", Objective(**PIRATE), overwrite=True)
    assert outside.read_text() == "untouched"


def test_of_several_writers_that_may_not_overwrite_one_succeeds(tmp_path):
    def add(index):
        return store.save(tmp_path, "x", Objective(expert=f"Writer {index}.", adversary="b"), overwrite=False)

    with ThreadPoolExecutor(8) as pool:
        errors = [each.exception() for each in [pool.submit(add, index) for index in range(8)]]
    assert sum(isinstance(error, store.ObjectiveExistsError) for error in errors) == 7
    assert Registry(tmp_path).own["x"].expert == f"Writer {errors.index(None)}."


@pytest.mark.parametrize("provenance", [{"note": "a" * 2**20}, {"note": "a", "Note": "b"}])
def test_what_would_not_load_is_not_written(tmp_path, provenance):
    with pytest.raises(RequestError, match="would not load"):
        store.save(tmp_path, "x", Objective(**PIRATE, provenance=provenance), overwrite=True)
    assert not list(tmp_path.iterdir())
