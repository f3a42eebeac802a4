import pandas as pd
import pytest

from fastcv.cli.main import main
from fastcv.cli.terminal import printable

CODE = "\x1b]0;title\x07\x9b2J\u202e"


def test_control_codes_are_spelled_out_and_other_text_is_kept():
    assert printable("é\x1b[2J\r\n", "五\u202e") == "é\\x1b[2J\\r\\n\n五\\u202e"


@pytest.mark.parametrize(
    "line", ["run d.csv --cv 2", "run d.csv --label z", "split d.csv --cv 2 --out f"]
)
def test_names_from_the_file_cannot_steer_the_terminal(cli, capsys, line):
    columns = {f"k{CODE}": list("uvw") * 4, f"y{CODE}": [f"a{CODE}", "b"] * 6}
    pd.DataFrame(columns).to_csv("d.csv", index=False)
    main(line.split())
    printed = "".join(capsys.readouterr())
    assert "k\\x1b]0;title" in printed
    assert printed.replace("\n", "").isprintable()
