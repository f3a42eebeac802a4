"""Runs the Python in the manual. As a script, it rewrites the examples' output and pictures."""

import contextlib
import io
import re
from pathlib import Path

import matplotlib
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
# A block of code, and the block of its output if one follows.
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)


def outputs(blocks, name):
    """What each block prints. They share their variables."""
    matplotlib.use("agg")
    namespace = {"__name__": "__main__"}
    for code in blocks:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, name, "exec"), namespace)
        yield printed.getvalue()
    pyplot.close("all")


def rewrite(page):
    text = page.read_text("utf-8")
    blocks = list(BLOCK.finditer(text))
    with contextlib.chdir(page.parent):
        for _ in range(2):  # the second run's times leave out loading
            printed = list(outputs([block[1] for block in blocks], page.name))
    for block, output in reversed(list(zip(blocks, printed, strict=True))):
        if block[2] is not None:
            text = text[: block.start(2)] + output + text[block.end(2) :]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    for page in [ROOT / "README.md", *ROOT.glob("docs/examples/*.md")]:
        rewrite(page)
