"""The manual's blocks run and print what its pages show, and its links lead somewhere."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

manual = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "tools" / "manual.py")))
every_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


@pytest.mark.slow
@every_page
def test_a_page_shows_what_its_blocks_print(page):
    text, _, skipped = manual.render(page)
    assert page.read_text(encoding="utf-8") == text, "If the change is right, run `make docs`."
    if skipped:
        pytest.skip(f"{page.name}: {skipped} blocks need R torch and luz. The others passed.")


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "1 / 0"),
        ("python", "raise SystemExit"),
        ("python", "# An error\npass"),
        ("r", "stop('no')"),
    ],
)
def test_a_broken_block_is_noticed(language, code, tmp_path):
    (tmp_path / "page.md").write_text(f"```{language}\n{code}\n```\n")
    with pytest.raises(manual.BlockError):
        manual.render(tmp_path / "page.md")


def test_a_stale_output_is_replaced(tmp_path):
    page = "```python\nx = 2\n```\n\nThen:\n\n```python\nprint(x)\n```\n\n```text\n{}\n```\n"
    (tmp_path / "page.md").write_text(page.format(1))
    assert manual.render(tmp_path / "page.md")[0] == page.format(2)


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path
