"""Read the manual's text, so that tests can run its examples and check its tables."""

import re
import shlex

from tests.support.prerequisites import ROOT

PAGES = sorted(
    str(path.relative_to(ROOT))
    for pattern in ("*.md", "docs/**/*.md", "models/*.md")
    for path in ROOT.glob(pattern)
)
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.MULTILINE | re.DOTALL)


def read_page(page, heading=None):
    """Return the page's text, or the section under `heading`."""
    content = (ROOT / page).read_text(encoding="utf-8")
    if heading is None:
        return content
    start = re.search(rf"^#+ {re.escape(heading)}\n", content, re.MULTILINE)
    assert start, f"{page} has no heading '{heading}'"
    return re.split(r"^##+ ", content[start.end() :], maxsplit=1, flags=re.MULTILINE)[0]


def read_prose(page):
    return _BLOCK.sub("", read_page(page))


def read_code_blocks(page, language, heading=None):
    return [
        code
        for block_language, code in _BLOCK.findall(read_page(page, heading))
        if block_language == language
    ]


def read_commands(page, heading=None):
    """Return the argument list of each command in the page's shell examples."""
    script = re.sub(r" # .*|\\\n", "", "".join(read_code_blocks(page, "sh", heading)))
    return [shlex.split(line) for line in re.findall(r"(?:'[^']*'|[^\n'])+", script)]
