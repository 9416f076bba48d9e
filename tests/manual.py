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
        if block["language"] in ("python", "py")
    ]


def scripts(text):
    """The page's programs, in which each line keeps its number.

    A block on the line after `<!-- alone -->` is one by itself. The others together are one.
    """
    lines, together, alone = text.split("\n"), "", []
    for lines_before, code in python_blocks(text):
        if lines[lines_before - 2].strip() == "<!-- alone -->":
            alone.append("\n" * lines_before + code)
        else:
            together += "\n" * (lines_before - together.count("\n")) + code
    return [together, *alone] if together else alone


def relative_links(text):
    prose = re.sub(r"`[^`\n]*`", "", _FENCED.sub("", text))
    targets = ["".join(groups) for groups in _LINK.findall(prose)]
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(text):
    """The fragments that GitHub makes of the headings."""
    headings = re.findall(r"^#+ (.+)", _FENCED.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
