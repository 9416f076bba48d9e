"""The manual's code runs, and its links lead somewhere."""

import os
import re
import subprocess
import sys

import pytest

import manual
from beyond.conftest import redis_server
from support import PATIENCE

__all__ = ["redis_server"]

SCRIPTS = {
    f"{page.name}:{len(source) - len(source.lstrip()) + 1}": source
    for page in manual.PAGES
    for source in manual.scripts(manual.read(page))
}


def run_file(source, script):
    """Runs it from a file, as a reader would: process pools need a main module to import."""
    script.write_text(source, encoding="utf-8")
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


@pytest.mark.parametrize("start", SCRIPTS)
def test_the_code_runs(start, tmp_path, request, monkeypatch):
    if "REDIS_URL" in SCRIPTS[start]:
        port = request.getfixturevalue("redis_server").port
        monkeypatch.setenv("REDIS_URL", f"redis://127.0.0.1:{port}")
    run = run_file(SCRIPTS[start], tmp_path / "page.py")
    missing = missing_libraries(run.stderr)
    if run.returncode and missing and not os.environ.get("EWP_REQUIRE_TOOLS"):
        pytest.skip(f"needs {', '.join(missing)}")
    assert run.returncode == 0, f"line numbers are those of the page:\n{run.stderr}"
    assert not re.search(r"^Exception (in thread|ignored)", run.stderr, re.MULTILINE), run.stderr


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_the_links_resolve(page):
    assert broken_links(page) == []


def test_a_failing_block_is_reported_at_its_line(tmp_path):
    text = "```python\nx = 1\n```\n```sh\nmake\n```\n- Then:\n  ```python\n  assert x == 2\n  ```\n"
    (source,) = manual.scripts(text)
    run = run_file(source, tmp_path / "page.py")
    assert run.returncode == 1
    assert 'page.py", line 9' in run.stderr
    assert run.stderr.endswith("AssertionError\n")


def test_a_block_can_stand_alone():
    text = "```python\na\n```\n<!-- alone -->\n```python\nb\n```\n```py\nc\n```\n"
    assert manual.scripts(text) == ["\na\n" + "\n" * 6 + "c\n", "\n" * 5 + "b\n"]


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## The `map` call\n[a](#the-map-call) [b](page.md#gone) ![c](gone.png) `d[0](e)`\n"
        '[f](https://example.com) <img src="gone.svg">\n'
    )
    assert broken_links(page) == ["page.md#gone", "gone.png", "gone.svg"]
