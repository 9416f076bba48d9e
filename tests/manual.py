"""Reads the code and the links out of the manual's Markdown pages."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]

_FENCED = re.compile(r"^ *```(?P<language>\w*).*\n(?P<code>(?:.*\n)*?) *```$", re.MULTILINE)
_LINK = re.compile(r"""\]\(([^)\s]+)|^\[[^\]]+\]: +(\S+)|\b(?:src|srcset|href)="([^"]+)""", re.M)


def read(page):
    return page.read_text(encoding="utf-8")


def python_blocks(text):
    """Each Python block, as (the number of lines before its code, its code)."""
    return [
        (text.count("\n", 0, block.start("code")), textwrap.dedent(block["code"]))
        for block in _FENCED.finditer(text)
        if block["language"] == "python"
    ]


def as_script(text):
    """The Python blocks as one program, in which each line keeps its number."""
    script = ""
    for lines_before, code in python_blocks(text):
        script += "\n" * (lines_before - script.count("\n")) + code
    return script


def programs_needed(text):
    """What the page declares with `<!-- needs: redis-server -->`."""
    return [name for names in re.findall(r"<!-- needs: (.*?) -->", text) for name in names.split()]


def relative_links(text):
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", text))
    targets = ["".join(groups) for groups in _LINK.findall(prose)]
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(text):
    """The fragments that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.+)", _FENCED.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
