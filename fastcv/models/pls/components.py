"""Extracts the components of a block of folds, and estimates their rounding error."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.arrays import EPS, FloatArray
from fastcv.models.pls import kernels
from fastcv.models.pls.problem import Block

# Near the tolerance, true errors reached about 10 times the bare estimate on spectra and on
# badly conditioned random data.
_SAFETY = 16.0
# A tᵀt under this part of the sums it came from has 3 digits at most: the rank is used up.
_EXHAUSTED = 1e-13
# scikit-learn's power method starts from the first target. With less than this of it in the
# leading mix, the method may stop at another singular vector.
_LEAST_START = 1e-8


@dataclass(frozen=True)
class Components:
    """Arrays have the components on their first axis, then the folds or the held-out rows."""

    scores: FloatArray
    """Of the held-out rows."""
    energy: FloatArray
    """tᵀt over the training rows."""
    size: FloatArray
    """√(Σ magnitude r²): what √(tᵀt) would be if nothing cancelled."""
    slopes: FloatArray
    """q, in the units of y, with the targets on the last axis."""
    gap: FloatArray
    """Between the two leading eigenvalues of SᵀDS, as a part of the first."""
    rotations: FloatArray

    def coefficients(self) -> FloatArray:
        """(folds, targets, columns), with all the components."""
        return np.einsum("kft,kfc->ftc", self.slopes, self.rotations)

    def predictions(self, block: Block) -> FloatArray:
        """(components, held-out rows, targets), about the centre of y."""
        terms = self.scores[:, :, None] * self.slopes[:, block.tests.owners]
        return np.cumsum(terms, axis=0) + block.tests.spread(block.y_mean)

    def leverage(self, block: Block, n_components: int) -> FloatArray:
        """1/n + Σ t² / tᵀt of each held-out row, over the components that exist."""
        inverse = np.where(self.energy > _EXHAUSTED * self.size**2, 1 / self.energy, np.nan)
        terms = self.scores[:n_components] ** 2 * inverse[:n_components, block.tests.owners]
        return np.nansum(terms, axis=0) + block.tests.spread(1 / block.count)

    def errors(self, block: Block) -> FloatArray:
        """(components, folds, targets): how far rounding may have moved a prediction, or NaN."""
        energy = np.where(self.energy > _EXHAUSTED * self.size**2, self.energy, np.nan)
        farthest = block.tests.reduce(np.abs(self.scores.T), np.maximum).T
        reach = (farthest + np.sqrt(energy / block.count)) * self.size / (energy * self.gap)
        noise = np.cumsum(np.abs(self.slopes) * self.size[:, :, None], axis=0)
        noise += np.sqrt(block.y_magnitude)
        return _SAFETY * EPS * np.cumsum(reach, axis=0)[:, :, None] * noise


def extract(block: Block, depth: int) -> Components:
    """The first `depth` components of each fold. Uses up `block.cross`."""
    tests = block.tests
    cross = block.cross
    rotations, loadings = np.empty((2, depth, *block.mean.shape))
    found = []
    for k, (rotation, loading) in enumerate(zip(rotations, loadings, strict=True)):
        mix, gap = _leading_mix(cross, scaled := block.scale(cross))
        size = kernels.next_rotations(
            scaled, mix, block.magnitude, rotations[:k], loadings[:k], rotation
        )
        held_out = kernels.project(block.X, tests.rows, tests.starts, rotation)
        block.multiply(rotation, held_out, loading)
        shift, energy, slopes = kernels.deflate(rotation, loading, cross, block.count, block.mean)
        found.append((held_out - tests.spread(shift), energy, size, slopes * block.y_scale, gap))
    parts: Any = [*map(np.array, zip(*found, strict=True)), rotations]
    return Components(*parts)


def _leading_mix(cross: FloatArray, scaled: FloatArray) -> tuple[FloatArray, FloatArray]:
    """c, the leading eigenvector of SᵀDS, and its gap: 0 if scikit-learn may find another."""
    n_folds, n_targets, _ = cross.shape
    if n_targets == 1:
        return np.ones((n_folds, 1)), np.ones(n_folds)
    inner = scaled @ cross.transpose(0, 2, 1)
    values, vectors = np.linalg.eigh(np.where(np.isfinite(inner), inner, 0.0))
    mix = np.ascontiguousarray(vectors[:, :, -1])
    start = np.abs(mix[:, 0]) * np.sqrt(values[:, -1] / inner[:, 0, 0])
    return mix, np.where(start > _LEAST_START, 1 - values[:, -2] / values[:, -1], 0.0)
