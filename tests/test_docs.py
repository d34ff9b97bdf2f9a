"""Runs the examples in the docs.

A page's blocks run in order in an empty folder, and its `python` blocks share their variables.
A `c` block is saved as main.c. An `output` block holds lines that the others print, in order, where
`...` stands for any text.

Two kinds do not run: an `sh` block that starts with `pip install`, which needs a network, and a
`py` block, which needs PaddleScience's environment. tests/paddlescience makes the same calls there.
"""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)


def as_python(language, text):
    """The code that runs a block. It binds no name, so a page must still import what it uses."""
    if language == "c":
        return f"__import__('pathlib').Path('main.c').write_text({text!r})"
    if language == "sh" and not text.startswith("pip install"):
        return f"__import__('subprocess').run(['sh', '-ec', {text!r}], check=True)"
    assert language in ("python", "py", "sh", "output", "text"), f"nothing runs {language!r}"
    return text if language == "python" else ""


EXAMPLES = [page for page in PAGES if any(as_python(*block) for block in blocks(page))]


@pytest.mark.parametrize("page", EXAMPLES, ids=lambda page: page.stem)
def test_examples_run_and_print_what_the_page_shows(page, tmp_path, generator_seed):
    script = tmp_path / "example.py"
    code = [as_python(*block) for block in blocks(page)]
    script.write_text(
        "\n\n".join([f"__import__('dy2stat').seed({generator_seed})", *code]), "utf-8"
    )
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    result = subprocess.run(
        [sys.executable, "-u", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    printed = iter(result.stdout.splitlines())
    shown = "".join(text for language, text in blocks(page) if language == "output")
    for line in shown.splitlines():
        pattern = ".*".join(map(re.escape, line.strip().split("...")))
        assert any(re.fullmatch(pattern, each.strip()) for each in printed), (line, result.stdout)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []


def test_the_reference_lists_the_public_names():
    """Only the names, since signatures print differently from one Python to the next."""
    made = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))["reference"]()
    kept = (ROOT / "docs" / "api.md").read_text("utf-8")
    entry = re.compile(r"^(?:## | *- `)[\w.]+", re.M)
    assert entry.findall(kept) == entry.findall(made), "run python docs/make_reference.py"
