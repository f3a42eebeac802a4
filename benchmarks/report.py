"""Formats benchmark rows, and merges them into the tables of docs/benchmarks.md."""

import re
from pathlib import Path

from fastcv.results.table import duration

DOCS = Path(__file__).parent.parent / "docs" / "benchmarks.md"


def race_cells(seconds, peer, error, peak_bytes):
    mark = "~" * peer.estimated
    speedup = peer.seconds / seconds
    if peer.unit:
        ratio = f"{1 / speedup:.2f} {peer.unit}"
    elif speedup >= 1:
        ratio = f"{mark}{speedup:,.{0 if speedup >= 20 else 2 if speedup < 2 else 1}f}× faster"
    else:
        ratio = f"{mark}{1 / speedup:.2f}× slower"
    error = f"{error:.0e}" if error else "0"
    peer_time = mark + duration(peer.seconds)
    return duration(seconds), peer.name, peer_time, ratio, error, f"{peak_bytes / 1e6:,.0f} MB"


def line(cells):
    return "| " + " | ".join(cells) + " |"


def update_docs(rows):
    """Each table follows a `<!-- name -->` comment. A row replaces the one for the same work."""
    text = DOCS.read_text(encoding="utf-8")
    for table, cells in rows:
        found = re.search(rf"<!-- {table} -->\n((?:\|.*\n)+)", text)
        lines = {old.split("|")[1].strip(): old for old in found[1].splitlines()}
        lines[cells[0]] = line(cells)
        text = text[: found.start(1)] + "\n".join(lines.values()) + "\n" + text[found.end(1) :]
    DOCS.write_text(text, encoding="utf-8")
