import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", sorted({"README.md", "guide.md", *EXAMPLES}))
def test_examples_run_without_error_or_warning(page):
    assert EXAMPLES[page]
    namespace = {"__name__": "__main__"}
    for block in EXAMPLES[page]:
        if "imblearn" in block:
            pytest.importorskip("imblearn")
        exec(compile(block, page, "exec"), namespace)


def test_the_family_to_copy_is_shown_as_it_is():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    shown = re.findall(r"^<!-- (\S+) -->\n```py\n(.*?)^```", page, re.M | re.S)
    assert len(shown) == 2
    for path, code in shown:
        assert code == (ROOT / "fastcv" / path).read_text("utf-8")
