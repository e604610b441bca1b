"""Reading a folder of objectives, and its changes."""

import os

import pytest

from counterpoint.objectives import store
from counterpoint.objectives.files import Objective
from counterpoint.objectives.registry import Registry
from counterpoint.objectives.yaml_entries import ObjectiveFileError
from support.calls import PIRATE

PAIR = "expert: Talk like a café owner.\nadversary: no\n"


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
        ("expert: You are our #1 fan. Be upbeat.\nadversary: b\n", "x.yaml:1: .*'#'.*in quotes"),
        ("expert: Use # for headings.\nadversary: b\n", "x.yaml:1: .*in quotes"),
        ("adversary: b\nexpert: You are our\n  #1 fan.\n", "x.yaml:2: .*in quotes"),
        ("description: #1 fan\nexpert: a\nadversary: b\n", "x.yaml:1: .*in quotes"),
        ("expert: !important be kind\nadversary: b\n", "x.yaml:1: .*'!'.*in quotes"),
        ("expert: &co is our firm\nadversary: b\n", "x.yaml:1: .*'&'.*in quotes"),
        ('expert: "\\U99999999"\nadversary: b\n', "x.yaml"),
        ("just words", "x.yaml:1: expected"),
    ],
)
def test_a_broken_file_is_named_with_its_line(tmp_path, content, words):
    (tmp_path / "x.yaml").write_text(content)
    with pytest.raises(ObjectiveFileError, match=words):
        Registry(tmp_path)


def test_the_operators_presets(tmp_path):
    (tmp_path / "presets.yaml").write_text("Witty: {humor: 3, formal: 1}\n")
    assert Registry(tmp_path).catalog.presets["witty"] == {"humor": 0.75, "formal": 0.25}
    (tmp_path / "presets.yaml").write_text("witty: {humor: 1}\nodd: {humour: 1}\n")
    with pytest.raises(ObjectiveFileError, match=r"presets\.yaml:2: .*unknown objective 'humour'"):
        Registry(tmp_path)


def test_a_needed_file_that_disappears_stays_in_force(tmp_path):
    store.save(tmp_path, "harmless", Objective(**PIRATE), overwrite=False)
    registry = Registry(tmp_path)
    (tmp_path / "harmless.yaml").unlink()
    registry.guard(lambda *_: None, needed={"harmless"})
    registry.reload()
    assert registry.problems_seen == 1
    assert registry.catalog.objectives["harmless"].expert == PIRATE["expert"]


@pytest.mark.parametrize(
    ("line", "expert"),
    [
        ("Be kind. # tuned in May", "Be kind."),
        ("Be kind  # tuned in May\n# and in June", "Be kind"),
        ('"Our #1 fan" # quoted', "Our #1 fan"),
        ("Write C#, not F#", "Write C#, not F#"),
        ("|\n  Our #1 fan\n  # A heading", "Our #1 fan\n# A heading"),
    ],
)
def test_comments_and_hashes_that_are_plainly_one_or_the_other(tmp_path, line, expert):
    (tmp_path / "x.yaml").write_text(f"description: # none yet\nexpert: {line}\nadversary: b\n")
    assert Registry(tmp_path).own["x"].expert == expert


@pytest.mark.parametrize("weights", ["{humor: 1, humor: 2}", "\n  humor: 1\n  Humor: 2"])
def test_a_preset_may_not_name_a_weight_twice(tmp_path, weights):
    (tmp_path / "presets.yaml").write_text(f"odd: {weights}\n")
    with pytest.raises(ObjectiveFileError, match="'humor' is given twice"):
        Registry(tmp_path)


@pytest.mark.parametrize("name", ["captain copy.yaml", "pipe.yaml", "folder.yaml"])
def test_a_stray_file_affects_only_itself(tmp_path, name):
    {"pipe.yaml": os.mkfifo, "folder.yaml": os.mkdir}.get(name, lambda path: path.write_text(PAIR))(tmp_path / name)
    registry = Registry(tmp_path)
    (tmp_path / "typed.yaml").write_text(PAIR)
    registry.reload()
    assert registry.put("sent", Objective(**PIRATE), overwrite=False)
    assert registry.own.keys() == {"typed", "sent"}
    registry.remove("sent")
    (problem,) = registry.problems
    assert name in problem


def test_two_files_of_one_name_affect_only_that_name(tmp_path):
    (tmp_path / "x.yaml").write_text(PAIR)
    registry = Registry(tmp_path)
    for name in ("X.yml", "other.yaml"):
        (tmp_path / name).write_text("expert: new\nadversary: b\n")
    registry.reload()
    assert (registry.own["x"].expert, registry.own["other"].expert) == ("Talk like a café owner.", "new")
    assert "already defines 'x'" in registry.problems[0]


def test_a_file_that_a_preset_needs_stays_in_force_until_the_preset_goes(tmp_path):
    (tmp_path / "captain.yaml").write_text(PAIR)
    (tmp_path / "presets.yaml").write_text("salty: {captain: 1, Humor: 1}\n")
    registry = Registry(tmp_path)
    (tmp_path / "captain.yaml").unlink()
    registry.reload()
    assert registry.catalog.presets["salty"].keys() == {"captain", "humor"} <= registry.catalog.objectives.keys()
    assert "the preset 'salty' needs it" in registry.problems[0]
    (tmp_path / "presets.yaml").write_text("")
    registry.reload()
    assert ("captain" in registry.catalog.objectives, registry.problems) == (False, [])
