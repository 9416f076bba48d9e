"""The manual's code runs, and its links lead somewhere."""

import os
import re
import subprocess
import sys

import pytest

import manual
from support import PATIENCE, need_program


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=[page.name for page in pages])


def run_page(text, script):
    """Runs it from a file, as a reader would: process pools need a main module to import."""
    script.write_text(manual.as_script(text), encoding="utf-8")
    return subprocess.run(
        [sys.executable, "-X", "faulthandler", "-X", "utf8", script],
        cwd=script.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=2 * PATIENCE,
        check=False,
    )


def missing_libraries(stderr):
    names = set(re.findall(r"^ModuleNotFoundError: No module named '(\w+)'", stderr, re.MULTILINE))
    return names - {"ewp"}


def broken_links(page):
    broken = []
    for link in manual.relative_links(manual.read(page)):
        path, _, fragment = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (
            fragment
            and target.suffix == ".md"
            and fragment not in manual.anchors(manual.read(target))
        ):
            broken.append(link)
    return broken


@each([page for page in manual.PAGES if manual.python_blocks(manual.read(page))])
def test_the_code_runs(page, tmp_path):
    text = manual.read(page)
    for program in manual.programs_needed(text):
        need_program(program)
    run = run_page(text, tmp_path / f"page_{page.stem}.py")
    missing = missing_libraries(run.stderr)
    if run.returncode and missing and not os.environ.get("EWP_REQUIRE_TOOLS"):
        pytest.skip(f"needs {', '.join(missing)}")
    assert run.returncode == 0, f"line numbers are those of {page.name}:\n{run.stderr}"
    assert not re.search(r"^Exception (in thread|ignored)", run.stderr, re.MULTILINE), run.stderr


@each(manual.PAGES)
def test_the_links_resolve(page):
    assert broken_links(page) == []


def test_a_failing_block_is_reported_at_its_line(tmp_path):
    text = "```python\nx = 1\n```\n```sh\nmake\n```\n- Then:\n  ```python\n  assert x == 2\n  ```\n"
    run = run_page(text, tmp_path / "page.py")
    assert run.returncode == 1
    assert 'page.py", line 9' in run.stderr
    assert run.stderr.endswith("AssertionError\n")


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## The `map` call\n[a](#the-map-call) [b](page.md#gone) ![c](gone.png) `d[0](e)`\n"
        '[f](https://example.com) <img src="gone.svg">\n'
    )
    assert broken_links(page) == ["page.md#gone", "gone.png", "gone.svg"]
