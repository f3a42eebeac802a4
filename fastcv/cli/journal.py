"""The refits that a run has finished so far, so that a killed run can go on from them."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

from fastcv.errors import warn


class FileJournal:
    """A line of JSON for each finished step, after one that says what wrote them."""

    def __init__(self, path: Path, identity: Any) -> None:
        self.path = path
        self._first_line = json.dumps(identity, sort_keys=True)
        self.steps: dict[str, Any] = {}
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        self.outdated = bool(lines) and lines[0] != self._first_line
        for line in [] if self.outdated else lines[1:]:
            with contextlib.suppress(ValueError):  # a line that a kill cut short
                key, self.steps[key] = json.loads(line)

    def get(self, key: str) -> Any:
        return self.steps.get(key)

    def put(self, key: str, value: Any) -> None:
        try:
            if not self.steps:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.write_text(self._first_line, encoding="utf-8")
            with self.path.open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps([key, value]))
        except OSError as error:
            warn(f"Finished folds can't be kept in {self.path}: {error.strerror}.")
            return
        self.steps[key] = None  # only what an earlier run wrote is ever read

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        self.steps.clear()
