"""Writes the listings in docs/walkthrough.md: it runs the page's own script and command on the page's own model.

python -m tools.walkthrough
"""

import contextlib
import io
import re
import shlex
import tempfile
from pathlib import Path

from hexopt import cli

PAGE = Path(__file__).parents[1] / "docs" / "walkthrough.md"
_MODEL = "small.onnxtxt"
# A listing shows the sections of the output whose first lines start with a match of its pattern.
_LISTING = re.compile(r"(<!-- plan: (.+?) -->\n```text\n).*?(```)", re.DOTALL)
_SECTION = re.compile(r"^\S.*\n(?:[ \d].*\n)*", re.MULTILINE)


def _block(page: str, language: str) -> str:
    return str(re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)[0])


def _plan(page: str) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path(_MODEL).write_text(_block(page, "onnx"), encoding="utf-8")
        exec(_block(page, "python"), {})
        with contextlib.redirect_stdout(io.StringIO()) as output:
            status = cli.main(shlex.split(_block(page, "sh"))[1:])
    if status:
        raise RuntimeError(f"the command in {PAGE.name} ended with status {status}")
    return output.getvalue()


def updated(page: str) -> str:
    sections = _SECTION.findall(_plan(page))

    def listing(match: re.Match[str]) -> str:
        if not (chosen := [section for section in sections if re.match(match[2], section)]):
            raise RuntimeError(f"no part of the plan starts with {match[2]!r}")
        return "".join([match[1], *chosen, match[3]])

    return _LISTING.sub(listing, page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
