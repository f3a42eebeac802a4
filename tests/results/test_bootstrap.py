import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

import fastcv
from fastcv.metrics.catalogue import METRICS
from fastcv.results import bootstrap


def data(n_rows, n_classes=0, seed=0):
    stream = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes if n_classes else stream.normal(size=(n_rows, 2))
    return y.reshape(n_rows, -1) + stream.normal(size=(n_rows, 2)), y


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@settings(max_examples=2, deadline=None, derandomize=True)
@given(seed=st.integers(0, 99))
def test_sums_by_block_equal_scoring_each_resample(n_classes, seed):
    names = [name for name, metric in METRICS.items() if metric.suits(n_classes)]
    names = [name for name in names if "deviance" not in name]  # they need one positive target
    model, (X, y) = GaussianNB() if n_classes else Ridge(), data(60, n_classes, seed)
    result = fastcv.evaluate(model, X.round(), y, cv="2x3", scoring=names)
    repeats, groups = result._details.repeats(), np.arange(60) // (1 + seed % 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bootstrap, "_RESAMPLES", 10)
        patch.setattr(bootstrap, "_SCORER_RESAMPLES", 10)
        for name in names:
            metric = METRICS[name]
            pooled = np.mean([metric(held) for held in repeats])
            quick = bootstrap.resampled_scores(repeats, groups, metric, pooled)
            slow = bootstrap.resampled_scores(repeats, groups, metric.__call__, pooled)
            np.testing.assert_allclose(quick, slow, atol=1e-12, err_msg=name)


@pytest.mark.parametrize("cv", ["5x2", "holdout:0.5"])
def test_many_rows_give_the_binomial_width_however_many_repeats(cv):
    result = fastcv.evaluate(GaussianNB(), *data(20_000, 2), cv=cv)
    share, count = result.pooled_scores["accuracy"].mean(), result.predictions["row"].nunique()
    low, high = result.interval("accuracy")
    assert high - low == pytest.approx(3.92 * np.sqrt(share * (1 - share) / count), rel=0.12)
    assert result.interval("accuracy") == (low, high)


def test_copies_within_a_group_do_not_narrow_it():
    X, y = (np.repeat(values, 9, axis=0) for values in data(100))
    grouped = fastcv.evaluate(Ridge(), X, y, cv=5, groups=(np.arange(900) // 9).astype(str))
    ratio = np.ptp(pickle.loads(pickle.dumps(grouped)).interval("press")) / np.ptp(
        fastcv.evaluate(Ridge(), X, y, cv=5).interval("press")
    )
    assert ratio == pytest.approx(3, rel=0.2)


def test_press_and_scikit_learn_scorers_have_intervals():
    result = fastcv.evaluate(Ridge(), *data(50), cv=5, scoring="explained_variance")
    low, high = result.interval("explained_variance")
    assert low < result.pooled_scores["explained_variance"][0] < high
    low, high = result.interval("press", level=0.5)
    assert low < result.press < high


def test_one_held_out_row_has_none():
    assert np.isnan(fastcv.evaluate(Ridge(), *data(20), cv="holdout:1").interval("rmse")).all()


def test_mistakes_are_named():
    result = fastcv.evaluate(GaussianNB(), *data(20, 2), cv=2, scoring=lambda *_: 1.0)
    for arguments, words in [
        (["press"], "one of"),
        (["score", 95], "level"),
        (["score"], "fitted"),
    ]:
        with pytest.raises(ValueError, match=words):
            result.interval(*arguments)


def test_resamples_that_lack_an_outlier_keep_their_r2(monkeypatch):
    X, y = data(60)
    y[0] = 1e10
    tested = [(np.arange(40, 60), np.arange(40))]
    result = fastcv.evaluate(Ridge(), X, y, cv=tested, scoring="r2")
    monkeypatch.setattr(bootstrap, "_RESAMPLES", bootstrap._SCORER_RESAMPLES)
    ours, one_by_one = (
        bootstrap.resampled_scores(result._details.repeats(), np.arange(60), metric, 0.0)
        for metric in (METRICS["r2"], lambda held: METRICS["r2"](held))
    )
    np.testing.assert_allclose(ours, one_by_one, atol=1e-12)
