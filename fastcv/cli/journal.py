"""Keeps the refits that a run has finished so far, so that a killed run can go on from them."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

from fastcv.errors import warn


class FileJournal:
    """A file with a line of JSON, [key, value], for each finished step.

    Its first line holds the versions that wrote it. With other versions it is outdated: its steps
    are not read, and the first new step starts the file afresh.
    """

    def __init__(self, path: Path, versions: dict[str, str]) -> None:
        """Read the steps that an earlier run left at `path`, if there are any."""
        self.path = path
        self.steps: dict[str, Any] = {}
        self.is_outdated = False
        self._first_line = json.dumps(versions, sort_keys=True)
        if not path.exists():
            return
        lines = path.read_text(encoding="utf-8").splitlines()
        if lines and lines[0] != self._first_line:
            self.is_outdated = True
            return
        for line in lines[1:]:
            with contextlib.suppress(ValueError):  # a line that a kill cut short
                key, value = json.loads(line)
                self.steps[key] = value

    def get(self, key: str) -> Any:
        """Return the value of a step that an earlier run finished, or None."""
        return self.steps.get(key)

    def put(self, key: str, value: Any) -> None:
        """Append a finished step to the file. If that fails, warn, and let the run go on."""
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
        """Delete the file, and forget its steps."""
        self.path.unlink(missing_ok=True)
        self.steps.clear()
