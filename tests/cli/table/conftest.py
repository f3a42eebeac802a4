import pytest

from fastcv.cli.table import read_dataset
from fastcv.cli.table.dataset import Reading


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "data.txt"

    def read(content, **flags):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(path, Reading(**flags))

    return read
