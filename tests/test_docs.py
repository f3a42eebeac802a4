import re

import pytest
import sklearn

from tests.pages import BLOCK, ROOT, outputs

PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
# Other versions deal groups into other folds.
SHOWN_WITH = "1.9."
NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]\d+)?")


def without_times(output):
    return re.sub(r", [\d.]+ (ms|s|min)$", "", output, flags=re.M)


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if BLOCK.search(text)])
def test_examples_run_without_warning_and_print_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    codes, shown = zip(*BLOCK.findall(PAGES[page]), strict=True)
    if any("imblearn" in code for code in codes):
        pytest.importorskip("imblearn")
    printed = list(outputs(codes, page))
    for ours, theirs in zip(map(without_times, printed), map(without_times, shown), strict=True):
        if theirs and sklearn.__version__.startswith(SHOWN_WITH):
            assert NUMBER.sub("#", ours).split() == NUMBER.sub("#", theirs).split()
            numbers = [[*map(float, NUMBER.findall(text))] for text in (ours, theirs)]
            assert numbers[0] == pytest.approx(numbers[1], abs=1.1e-3)
    assert any(tmp_path.glob("*.png")) == page.startswith("docs/examples/")


@pytest.mark.parametrize("page", ["README.md", "docs/guide.md"])
def test_the_first_pages_have_examples(page):
    assert BLOCK.search(PAGES[page])


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((\S+?)\)", PAGES[page])
    ):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_family_to_copy_is_shown_as_it_is():
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    shown = re.findall(r"^<!-- (\S+) -->\n```py\n(.*?)^```", page, re.M | re.S)
    assert len(shown) == 2
    for path, code in shown:
        assert code == (ROOT / "fastcv" / path).read_text("utf-8")
