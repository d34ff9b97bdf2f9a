"""Runs the examples in the docs.

A page's `python` blocks run in order, as one script. An `output` block holds lines that the
script prints, in order, where `...` stands for any text. A `py` block is a sketch and is not run.
"""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.stem)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, generator_seed):
    script = tmp_path / "example.py"
    # It binds no name, so the page must still import what it uses.
    seeding = f"__import__('dy2stat').seed({generator_seed})"
    script.write_text("\n\n".join([seeding, *blocks(page, "python")]), "utf-8")
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    printed = iter(result.stdout.splitlines())
    for line in "".join(blocks(page, "output")).splitlines():
        pattern = ".*".join(map(re.escape, line.strip().split("...")))
        assert any(re.fullmatch(pattern, each.strip()) for each in printed), (line, result.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_the_public_names():
    """Only the names, since signatures print differently from one Python to the next."""
    made = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]()
    kept = (ROOT / "docs" / "api.md").read_text("utf-8")
    entry = re.compile(r"^(?:## | *- `)[\w.]+", re.M)
    assert entry.findall(kept) == entry.findall(made), "run python docs/make_reference.py"
