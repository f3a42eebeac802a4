"""Resampled training rows."""

import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import peers

TEN_BY_TEN = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)


def against_the_loop(race, work, model, X, y, cv):
    race(
        work,
        lambda: fastcv.cross_val_score(model, X, y, cv=cv),
        lambda: peers.loop(model, X, y, cv),
        lambda _: peers.verified_gap(model, X, y, 30, cv=cv),
    )


def test_undersampled(race, load):
    model, cv = make_pipeline(StandardScaler(), LogisticRegression()), fastcv.Undersampled("10x10")
    work = "10×10-fold, `Undersampled` 1:1, mammography"
    against_the_loop(race, work, model, *load("mammography"), cv)


def test_a_sampler_in_the_pipeline(race, load):
    pipeline = pytest.importorskip("imblearn.pipeline")
    sampler = pytest.importorskip("imblearn.under_sampling").RandomUnderSampler(random_state=0)
    model = pipeline.make_pipeline(sampler, StandardScaler(), LogisticRegression())
    work = "10×10-fold, `RandomUnderSampler`, mammography"
    against_the_loop(race, work, model, *load("mammography"), TEN_BY_TEN)
