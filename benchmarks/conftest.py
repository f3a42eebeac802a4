"""Fixtures for the benchmarks. `scripts/bench` runs them and writes docs/benchmarks.md."""

import compileall
import time
import tracemalloc
import warnings
from pathlib import Path

import pytest

import fastcv
from benchmarks import datasets, report
from fastcv.routes import KernelState, planning

_ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--data", default="", help="folder with the public data sets")
    parser.addoption("--write-docs", action="store_true", help="update docs/benchmarks.md")


def pytest_configure(config):
    config.stash[_ROWS] = []


def pytest_terminal_summary(terminalreporter, config):
    for _, row in config.stash[_ROWS]:
        terminalreporter.write_line(report.line(row))
    if config.getoption("--write-docs"):
        report.update_docs(config.stash[_ROWS])


@pytest.fixture(autouse=True, scope="session")
def _bytecode_is_cached():
    """pip writes it for the peers. A checkout lacks it under PYTHONDONTWRITEBYTECODE."""
    compileall.compile_dir(Path(fastcv.__file__).parent, quiet=1)


@pytest.fixture(autouse=True)
def _peers_may_warn():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@pytest.fixture(autouse=True)
def _kernels_are_loaded():
    """Warm calls are timed, so no compiling is put off, whatever the cache holds."""
    with planning(kernels=KernelState.LOADED):
        yield


@pytest.fixture
def data_folder(request):
    folder = request.config.getoption("--data")
    if not folder:
        pytest.skip("needs a data folder")
    return Path(folder)


@pytest.fixture
def load(request):
    """X and y by name: "100,000 × 50" is generated, and other names are real sets."""

    def load(name):
        if name in datasets.FILES:
            return datasets.FILES[name](request.getfixturevalue("data_folder"))
        return datasets.built_in(name)

    return load


@pytest.fixture
def record(request):
    """Adds a row to the table that is named after the benchmark's file."""
    own = request.path.stem.removeprefix("test_")
    return lambda *cells, table=own: request.config.stash[_ROWS].append((table, cells))


@pytest.fixture
def race(benchmark, record):
    """Times a warm call beside its peer, and records the two with the call's error and memory."""

    def race(work, call, peer, error, between=None, warm_up=True, **where):
        if warm_up:
            call()
        tracemalloc.start()
        started, result = time.perf_counter(), call()
        seconds, peak = time.perf_counter() - started, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rounds = int(min(15, max(4 if between else 1, 3 / seconds)))
        benchmark.pedantic(call, setup=between, rounds=rounds)
        cells = report.race_cells(benchmark.stats["min"], peer(), error(result), peak)
        record(work, *cells, **where)

    return race
