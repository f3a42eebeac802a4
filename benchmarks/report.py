"""Formats benchmark rows, and merges them into the tables of docs/benchmarks.md."""

import re
from pathlib import Path

from matplotlib.figure import Figure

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
    if error is None:
        error = "-"
    elif error == 0:
        error = "0"
    else:
        error = f"{error:.0e}"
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
    draw_speedups(text)


# The README's picture: a label for each of these rows of the tables.
_PICTURED = {
    "LOO, magic": "Logistic, leave-one-out, magic (19,020 × 10)",
    "LOO, adult": "Logistic, leave-one-out, adult (32,561 × 108)",
    "1,000 permutations × 10-fold, `RidgeClassifier`, wdbc": "Ridge, 1,000 permutations, wdbc",
    "LOO, wdbc": "Logistic, leave-one-out, wdbc (569 × 30)",
    "Scaler and ridge, 2,000 expanding windows, 10,000 × 30": (
        "Ridge, backtest from 2,000 origins, generated 10,000 × 30"
    ),
    "200 resamples, scaler + logistic, AUC, wdbc, all cores": (
        "Logistic, 200 bootstrap resamples, wdbc"
    ),
    "LOO, digits, accuracy alone": "Logistic, 10 classes, leave-one-out, digits (1,797 × 64)",
    "Scaler + `SVC`, rbf, LOO, wdbc": "Scaler and SVC, leave-one-out, wdbc",
    "10×10-fold, spambase": "Logistic, 10×10-fold, spambase (4,601 × 57)",
    "5-fold, 100,000 × 50": "Logistic, 5-fold, generated 100,000 × 50",
    "Holdout, 100,000 × 50": "Logistic, one holdout, generated 100,000 × 50",
    "`PCA(10)` + logistic, 2,000 × 1,000": "PCA and logistic, 5-fold, generated 2,000 × 1,000",
}


def random_jobs(text):
    """Return the bars of the speed check's median and of its worst job."""
    median = re.search(r"^\| Median gain \| ([\d.]+)", text, re.MULTILINE)[1]
    worst = re.search(r"^\| Worst ratio \| ([\d.]+)", text, re.MULTILINE)[1]
    return [
        (float(median), "Median of the random jobs", f"{median}× faster"),
        (1 / float(worst), "Worst of the random jobs", f"{worst}× slower"),
    ]


def draw_speedups(text):
    bars = random_jobs(text)
    for work, label in _PICTURED.items():
        cells = re.search(rf"^\| {re.escape(work)} \|(.*)", text, re.MULTILINE)[1].split(" | ")
        ratio = float(re.sub(r"[^\d.]", "", cells[3]))
        words = f"{cells[3].replace(' times', '× slower')}, {cells[0].strip()}"
        bars.append((ratio if "faster" in cells[3] else 1 / ratio, label, words))
    ratios, labels, words = zip(*sorted(bars), strict=True)
    figure = Figure((10, 4.2), layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, log=True)
    for bar, ratio, said in zip(drawn, ratios, words, strict=True):
        axes.text(1.15 * max(ratio, 1), bar.get_center()[1], said, va="center")
    axes.set(
        xlim=(min(ratios) / 2, 3000 * max(ratios)),
        xlabel="times faster than scikit-learn on two cores (~ estimated)",
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS.with_name("speedups.png"), dpi=110)
