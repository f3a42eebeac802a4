# This workflow passes actionlint, but it has never run. Only Linux x86-64 has really been tested,
# by .ci/run.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  test:
    name: Tests on ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    env:
      # The tests write and read files as UTF-8, which is not the default on Windows.
      PYTHONUTF8: "1"
      MPLBACKEND: agg
      FASTCV_TEST_BOOSTERS: required
    steps:
      - name: Keep line endings as they are
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install OpenMP for XGBoost and LightGBM
        if: runner.os == 'macOS'
        run: brew install libomp
      # This is what scripts/test does, but Windows may have no command called python3.
      - name: Run the tests
        run: >-
          python scripts/environment.py dev,imbalanced,boosting
          pytest -q -n auto --dist worksteal -m "not long"
      - name: Install from wheels alone, and run the demo outside the checkout
        run: |
          python -m pip wheel --no-deps --wheel-dir "$RUNNER_TEMP/dist" .
          cd "$RUNNER_TEMP"
          wheels=(dist/*.whl)
          python -m pip install --only-binary :all: "${wheels[0]}[plot,xlsx,parquet]"
          fastcv demo

  check:
    name: Lint, types, the manual and scikit-learn's tests
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: scripts/docs
      - run: scripts/sklearn-tests -q
      - run: .venv/bin/ruff check .
      - run: .venv/bin/ruff format --check .
      - run: .venv/bin/mypy
      - run: .venv/bin/lint-imports
