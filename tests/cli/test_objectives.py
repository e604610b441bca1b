"""counterpoint objectives"""

from click.testing import CliRunner

from counterpoint.cli import main


def test_check_names_every_broken_file(tmp_path):
    (tmp_path / "good.yaml").write_text("expert: a\nadversary: b\n")
    assert CliRunner().invoke(main, ["objectives", "check", str(tmp_path)]).exit_code == 0
    for name in ("one", "two"):
        (tmp_path / f"{name}.yaml").write_text("expert: a\nadversery: b\n")
    result = CliRunner().invoke(main, ["objectives", "check", str(tmp_path)])
    assert (result.exit_code, result.output.count(".yaml:")) == (1, 2)
