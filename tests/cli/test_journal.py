import re
from pathlib import Path

import pytest
from sklearn.svm import NuSVC

from fastcv.cli import files
from fastcv.cli.journal import FileJournal
from fastcv.cli.main import main

LINE = "run iris.data --cv 6 --model sklearn.svm.NuSVC --jobs 1 --json"


@pytest.fixture
def fits(monkeypatch):
    """The number of fits that may still run before an interrupt."""
    left, fit = [10**6], NuSVC.fit

    def counted(*args):
        if left[0] == 0:
            raise KeyboardInterrupt
        left[0] -= 1
        return fit(*args)

    monkeypatch.setattr(NuSVC, "fit", counted)
    monkeypatch.setattr(files, "find_spec", lambda _: None)
    return left


@pytest.mark.parametrize(("more", "before", "after"), [("", 4, 2), ("--grid nu=0.3,0.5", 45, 26)])
def test_a_killed_run_goes_on_from_its_finished_folds(cli, fits, more, before, after):
    line = f"{LINE} {more}"
    expected = cli(line)["results"][0]
    fits[0] = before
    assert main(f"{line} --out o".split()) == 130
    with next(Path("o").iterdir()).open("a") as journal:
        journal.write('\n["fold 5", [{"pre')
    fits[0] = after
    resumed = cli(f"{line} --out o")["results"][0]
    assert (resumed["scores"], fits) == (expected["scores"], [0])
    assert not list(Path("o").glob(".*"))


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("change", ["data", "settings"])
def test_other_data_or_settings_start_afresh(cli, fits, capsys, change):
    fits[0] = 4
    assert main(f"{LINE} --out o".split()) == 130
    if change == "data":
        Path("iris.data").write_text(Path("iris.data").read_text().replace("5.1", "5.2"))
    fits[0] = 6
    assert main(f"{LINE} --out o --seed {int(change == 'settings')}".split()) == 0
    assert fits == [0]
    assert "other data, settings or versions" in capsys.readouterr().err


def test_warmup_compiles_every_kernel(cli):
    definition = r"(?m)^(@(strict_)?kernel$|@SharedSubroutine$|\w+ = specialise\()"
    count = sum(
        len(re.findall(definition, path.read_text()))
        for path in Path(files.__file__).parents[1].rglob("*.py")
    )
    assert cli("warmup").startswith(f"{count} kernels are ready")


def test_a_journal_that_cannot_be_written_does_not_stop_the_run(tmp_path):
    journal = FileJournal(tmp_path / "o" / "journal", {})
    (tmp_path / "o").write_text("a file")
    with pytest.warns(UserWarning, match="can't be kept in .*journal"):
        journal.put("fold 1", [])
