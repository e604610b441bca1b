"""Objective files and preferences."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterpoint import Request, RequestError
from counterpoint.objectives.files import ObjectiveFileError
from counterpoint.objectives.preference import MIN_SHARE, parse_weights, shares_of
from counterpoint.objectives.registry import Registry
from counterpoint.prepare.frontend import Frontend
from counterpoint.prepare.policy import raise_to_floors

PAIR = "expert: Talk like a café owner.\nadversary: no\n"


@given(st.dictionaries(st.sampled_from("abcd"), st.floats(0, allow_infinity=False)).filter(lambda w: any(w.values())))
def test_shares_sum_to_one_in_proportion(weights):
    shares, largest = shares_of(weights, "abcd", ()), max(weights, key=weights.get)
    assert math.fsum(shares.values()) == pytest.approx(1)
    for name, weight in weights.items():
        ratio = weight / weights[largest]
        assert shares[name] / shares[largest] == pytest.approx(ratio) if name in shares else ratio < 4 * MIN_SHARE
    assert min(shares.values()) >= MIN_SHARE


def test_weights_as_people_type_them():
    assert parse_weights(" a = 1,  b=.5 c=2e0, ") == {"a": 1, "b": 0.5, "c": 2}
    for text in ("", "a", "a=x", "a=1,a=2", "a=0,5"):
        with pytest.raises(RequestError):
            parse_weights(text)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("humor.yaml", PAIR.encode()),
        ("Humor.YML", PAIR.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("humor.yaml", f"# A title\n---\nDescription:\n{PAIR}".replace("expert", "Expert").encode("utf-16")),
    ],
)
def test_a_folder_overrides_built_ins_however_its_files_were_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (tmp_path / ".#humor.yaml").write_text("an editor's lock")
    objectives = Registry(tmp_path).catalog.objectives
    assert (objectives["humor"].expert, objectives["humor"].adversary) == ("Talk like a café owner.", "no")
    assert "helpful" in objectives


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("expert: a\n", "x.yaml:1: adversary"),
        ("expert: a\nadversary: a\n", "nothing to contrast"),
        ("expert: a\nadversary: b: c\n", "x.yaml:2: "),
        ("expert: a\nadversary: b\nexpert: c\n", "x.yaml:3: 'expert' is given twice"),
        ("expert: a\nadversary: b\nadversery: c\n", "x.yaml:3: adversery"),
        ("expert: [a]\nadversary: b\n", "x.yaml:1: expert"),
        ("just words", "x.yaml:1: expected"),
    ],
)
def test_a_broken_file_is_named_with_its_line(tmp_path, content, words):
    (tmp_path / "x.yaml").write_text(content)
    with pytest.raises(ObjectiveFileError, match=words):
        Registry(tmp_path)


def test_identical_contexts_run_once(llm, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.yaml").write_text(f"expert: Be {name}.\nadversary: Be neither.\n")
    frontend = Frontend(llm.frontend.info, Registry(tmp_path), llm.frontend.settings)
    job = frontend.prepare(Request(messages=[{"role": "user", "content": "Hi"}], preference={"a": 1, "b": 1}))
    assert (len(job.prompts), job.contrast.adversaries) == (3, (2, 2))


@given(
    st.dictionaries(st.sampled_from("abcd"), st.floats(0.001, 1), min_size=1),
    st.dictionaries(st.sampled_from("abc"), st.floats(0.001, 1 / 3), min_size=1),
)
def test_floors_hold_and_the_other_shares_keep_their_proportions(weights, floors):
    shares = shares_of(weights, "abcd", ())
    lifted = raise_to_floors(shares, floors)
    assert math.fsum(lifted.values()) == pytest.approx(1, abs=4 * MIN_SHARE)
    assert all(lifted[name] >= floor for name, floor in floors.items())
    scales = [share / shares[name] for name, share in lifted.items() if share > floors.get(name, 0)]
    assert not scales or min(scales) == pytest.approx(max(scales))


def test_the_operators_presets(tmp_path):
    (tmp_path / "presets.yaml").write_text("Witty: {humor: 3, formal: 1}\n")
    assert Registry(tmp_path).catalog.presets["witty"] == {"humor": 0.75, "formal": 0.25}
    (tmp_path / "presets.yaml").write_text("witty: {humor: 1}\nodd: {humour: 1}\n")
    with pytest.raises(ObjectiveFileError, match=r"presets\.yaml:2: .*unknown objective 'humour'"):
        Registry(tmp_path)
