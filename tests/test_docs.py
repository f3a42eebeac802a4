import re

import pytest
import sklearn

import fastcv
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


def test_the_readmes_links_lead_somewhere():
    """The build of the site, `scripts/docs`, checks the links of every other page."""
    links = re.findall(r"\]\((\S+?)\)", PAGES["README.md"])
    assert links
    for link in links:
        path, _, anchor = link.partition("#")
        target = ROOT / (path or "README.md")
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_api_reference_has_every_public_name_once():
    public = sorted([*fastcv.__all__, "model_selection"])
    reference = "".join(text for page, text in PAGES.items() if page.startswith("docs/api/"))
    assert sorted(re.findall(r"^::: fastcv\.(\w+)$", reference, re.M)) == public
    assert sorted(re.findall(r"#fastcv\.(\w+)\)", PAGES["docs/api.md"])) == public
