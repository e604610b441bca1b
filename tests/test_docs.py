"""The docs' Python examples run, their links resolve, and they name every setting."""

import re
from pathlib import Path

import pytest

from counterpoint.cli.flags import flag_of
from counterpoint.settings import ServerSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@every_page
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), anchor


@pytest.mark.parametrize("name", ["README.md", "docs/api.md"])
def test_python_examples_run(server, capsys, name):
    for code in re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL):
        exec(code.replace("http://127.0.0.1:8000", server.url).replace("1.7B", "135M"), {})
    assert capsys.readouterr().out.strip()


def test_every_setting_is_documented():
    text = (ROOT / "docs/operations.md").read_text()
    assert [name for name in ServerSettings.model_fields if f"`{flag_of(name)}`" not in text] == []
