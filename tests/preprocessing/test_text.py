"""Text vectorisers tokenise each text once, and give each fold what scikit-learn would."""

import pickle
import re
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import get_scorer
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, StandardScaler

import fastcv
from fastcv.preprocessing.text import counts
from fastcv.preprocessing.text.counts import CountCache
from fastcv.preprocessing.text.shared_vectorizer import SharedVectorizer
from fastcv.routes import KernelState, RouteName, planning
from tests import naive
from tests.cases import strengths

pytestmark = pytest.mark.filterwarnings("ignore:The parameter 'token_pattern' will not be used")


def corpus(n_texts=60, seed=0, n_classes=2):
    """Texts in which most words are rare, so that counts tie and each fold lacks many terms."""
    rng = np.random.default_rng(seed)
    words = np.array(
        ["the", "And", "café", *(f"w{number}" for number in rng.permutation(150))], dtype=object
    )
    labels = np.arange(n_texts) % n_classes
    texts = [
        " ".join(words[(rng.zipf(1.3, rng.integers(1, 25)) + 2 * label - 1) % len(words)])
        + f" text{row}"
        for row, label in enumerate(labels)
    ]
    return np.array(texts, dtype=object), labels


TEXTS, LABELS = corpus()
CV = ms.KFold(3)
LOG_LOSS = "neg_log_loss"
LOGISTIC = LogisticRegression(**naive.strength(10))
SGD = SGDClassifier(loss="log_loss", random_state=0)


@pytest.fixture
def tokenised(monkeypatch):
    """Counts how often a vectoriser reads each text."""
    times, decode = Counter(), CountVectorizer.decode

    def counted(self, text):
        times[text] += 1
        return decode(self, text)

    monkeypatch.setattr(CountVectorizer, "decode", counted)
    return times


def by_refits(model, X=TEXTS, y=LABELS, cv=CV, metric=LOG_LOSS):
    return naive.scores(naive.converged(model), X, y, cv.split(X, y), get_scorer(metric))


def assert_identical(found, expected):
    """Down to the order of each row's entries."""
    assert (type(found), found.shape, found.dtype) == (
        type(expected),
        expected.shape,
        expected.dtype,
    )
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


@st.composite
def vectorisers(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    params = {
        "min_df": one_of(1, 2, 0.0, 0.1),
        "max_df": one_of(1.0, 0.5, 12),
        "max_features": one_of(None, 7, 30, 10_000),
        "vocabulary": one_of(None, None, None, ["w3", "absent", "the", "w1"], {"w5": 1, "the": 0}),
        "binary": one_of(False, True),
        "ngram_range": one_of((1, 1), (1, 2), (2, 3)),
        **one_of({}, {"analyzer": "char_wb"}, {"stop_words": "english"}, {"lowercase": False}),
    }
    if draw(st.booleans()):
        return CountVectorizer(dtype=one_of(np.int64, np.uint8, bool, np.float32), **params)
    return TfidfVectorizer(
        dtype=one_of(np.float64, np.float32),
        norm=one_of("l2", "l1", None),
        use_idf=one_of(True, False),
        smooth_idf=one_of(True, False),
        sublinear_tf=one_of(True, False),
        **params,
    )


@settings(max_examples=60)
@given(vectorisers(), st.integers(0, 100))
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_each_folds_matrices_are_scikit_learns_bit_for_bit(vectoriser, seed):
    texts, _ = corpus(40, seed)
    texts[:4] = "", texts[5], "?", "a _b I'd x1y é\u0301e ²² 日本語 ab-c\nthe"
    shared = SharedVectorizer(vectoriser, CountCache())
    rng = np.random.default_rng(seed)
    for _ in range(3):
        train, test = texts[rng.integers(40, size=30)], texts[rng.permutation(40)[:15]]
        ours, theirs = clone(shared), clone(vectoriser)
        try:
            expected = theirs.fit_transform(train)
        except ValueError as error:
            with pytest.raises(ValueError, match=re.escape(str(error))):
                ours.fit_transform(train)
            continue
        assert_identical(ours.fit_transform(train), expected)
        if getattr(theirs, "smooth_idf", True) or theirs.vocabulary is None:  # or an idf is inf
            assert_identical(ours.transform(test), theirs.transform(test))
        assert ours._fitted_vectorizer is None  # scikit-learn's own never ran


@pytest.mark.parametrize("params", [{}, {"min_df": 0.0}, {"min_df": 2}, {"max_features": 20}])
@pytest.mark.parametrize("model", [LOGISTIC, MultinomialNB(), SGD])
def test_a_term_of_held_out_texts_alone_reaches_neither_the_model_nor_a_norm(params, model):
    held_out = np.arange(20)
    # Each fold's own term would be the most frequent of all, and is counted before the other fold.
    marked = TEXTS + np.where(np.arange(60) < 20, " leak" * 50, "")
    folds = [(held_out, np.arange(20, 60)), (np.arange(20, 60), held_out)]
    pipeline = make_pipeline(TfidfVectorizer(**params), model)

    def probabilities(texts):
        return fastcv.cross_val_predict(pipeline, texts, LABELS, cv=folds, method="predict_proba")

    with_term, without = probabilities(marked), probabilities(TEXTS)
    np.testing.assert_array_equal(with_term[:20], without[:20])
    assert np.abs(with_term[20:] - without[20:]).max() > 1e-3


PIPELINES = {
    "tf-idf": ([TfidfVectorizer(), LOGISTIC], "logistic"),
    "float32": ([TfidfVectorizer(dtype=np.float32), MultinomialNB()], "naive_bayes"),
    "counts": ([CountVectorizer(max_features=25), BernoulliNB()], "naive_bayes"),
    "in two steps": ([CountVectorizer(min_df=2), TfidfTransformer(), LOGISTIC], "logistic"),
    "selection": ([TfidfVectorizer(), SelectKBest(chi2, k=40), ComplementNB()], "naive_bayes"),
    "scaler": ([CountVectorizer(), MaxAbsScaler(), LOGISTIC], "logistic"),
    "cleaning": ([FunctionTransformer(list), TfidfVectorizer(), LOGISTIC], "refit"),
    "union": ([make_union(TfidfVectorizer(), CountVectorizer(min_df=3)), LOGISTIC], "logistic"),
    "lone naive Bayes": ([TfidfVectorizer(), MultinomialNB()], "refit"),
    "SGD": ([TfidfVectorizer(), SGD], "refit"),
    "forest": ([TfidfVectorizer(), RandomForestClassifier(3, random_state=0)], "refit"),
    "neighbours": ([TfidfVectorizer(), KNeighborsClassifier(25)], "refit"),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_has_the_scores_of_refits_and_tokenises_once(name, tokenised):
    steps, engine = PIPELINES[name]
    model = make_pipeline(*steps)
    option = "fast" if engine == "naive_bayes" else "auto"
    result = fastcv.evaluate(model, TEXTS, LABELS, cv=CV, scoring=LOG_LOSS, engine=option)
    assert (result.engine, result.n_rescued) == (engine, 0)
    assert tokenised == Counter(TEXTS)
    np.testing.assert_allclose(result.fold_scores[LOG_LOSS], by_refits(model), rtol=1e-6)


@pytest.mark.parametrize(
    "container",
    [list, tuple, lambda texts: texts.astype(str), pd.Series, lambda t: [s.encode() for s in t]],
)
@pytest.mark.parametrize("route", [RouteName.REFITTED_STEPS, RouteName.SPARSE_REFITS])
@pytest.mark.usefixtures("_fresh_process")
def test_any_container_of_texts_on_either_route(container, route, tokenised, solves):
    texts, labels = corpus(n_classes=3)
    model = make_pipeline(TfidfVectorizer(), LOGISTIC)
    with planning(forced=[route]):
        found = fastcv.cross_val_score(model, container(texts), labels, cv=CV, scoring=LOG_LOSS)
    assert set(tokenised.values()) == {1}
    assert len(solves) == (3 if route is RouteName.REFITTED_STEPS else 0)
    np.testing.assert_allclose(found, by_refits(model, texts, labels), rtol=1e-6)


@pytest.mark.parametrize("call", [fastcv.cross_val_score, fastcv.evaluate])
def test_a_small_job_does_not_wait_for_the_compiler(call, solves, tokenised):
    with planning(kernels=KernelState.UNCOMPILED):
        call(make_pipeline(TfidfVectorizer(), LOGISTIC), TEXTS, LABELS, cv=CV)
    assert not solves
    assert set(tokenised.values()) == {1}


def test_a_vectoriser_in_a_column_transformer(tokenised):
    frame = pd.DataFrame({"text": TEXTS, "length": [len(text) for text in TEXTS]})
    columns = make_column_transformer((TfidfVectorizer(), "text"), (StandardScaler(), ["length"]))
    model = make_pipeline(columns, LOGISTIC)
    result = fastcv.evaluate(model, frame, LABELS, cv=CV, scoring=LOG_LOSS, engine="fast")
    assert set(tokenised.values()) == {1}
    np.testing.assert_allclose(result.fold_scores[LOG_LOSS], by_refits(model, frame), rtol=1e-6)
    assert type(columns.transformers[0][1]) is TfidfVectorizer


@pytest.mark.parametrize(
    ("model", "path", "engine"),
    [(LOGISTIC, strengths([1, 10], "m__"), "logistic"), (SGD, {"m__alpha": [0.01, 1]}, "refit")],
)
def test_a_search_tokenises_once_for_each_analyser(model, path, engine, tokenised):
    pipeline = Pipeline([("words", "passthrough"), ("m", model)])
    grid = {
        "words": [TfidfVectorizer(), CountVectorizer(max_features=30)],
        "words__ngram_range": [(1, 1), (1, 2)],
        **path,
    }
    options = {"cv": CV, "scoring": LOG_LOSS, "return_train_score": True, "refit": False}
    with planning(forced=[RouteName.REFITTED_STEPS]):
        ours = fastcv.GridSearchCV(pipeline, grid, **options).fit(TEXTS, LABELS)
    assert ours.engine_ == engine
    assert set(tokenised.values()) == {2}
    assert ours.best_params_["words"] in grid["words"]
    theirs = ms.GridSearchCV(naive.converged(pipeline), grid, **options).fit(TEXTS, LABELS)
    for key in ("mean_test_score", "mean_train_score"):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], rtol=1e-5)


def test_texts_that_differ_only_in_terms_that_the_fold_lacks_are_tied():
    texts = TEXTS.copy()
    texts[:20] = [f"the w1 text{row}" for row in range(20)]
    vocabulary = CountVectorizer().fit(texts).vocabulary_  # so those terms keep their columns
    model = make_pipeline(CountVectorizer(vocabulary=vocabulary), LOGISTIC)
    found = fastcv.cross_val_predict(model, texts, LABELS, cv=CV, method="decision_function")
    assert len(set(found[:20])) == 1
    splits = CV.split(texts)
    expected = naive.responses(naive.converged(model), texts, LABELS, splits, "decision_function")
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_permutations_share_the_counts(tokenised):
    model = make_pipeline(TfidfVectorizer(), MultinomialNB())
    options = {"cv": CV, "scoring": LOG_LOSS, "n_permutations": 3}
    _, found, _ = fastcv.permutation_test_score(model, TEXTS, LABELS, n_jobs=1, **options)
    assert set(tokenised.values()) == {1}
    np.testing.assert_allclose(found, ms.permutation_test_score(model, TEXTS, LABELS, **options)[1])


def test_estimators_that_the_user_sees_are_their_own():
    model = make_pipeline(TfidfVectorizer(), MultinomialNB())
    kept = fastcv.cross_validate(model, TEXTS, LABELS, cv=CV, return_estimator=True)
    for fitted, (expected, _) in zip(
        kept["estimator"], naive.refits(model, TEXTS, LABELS, CV.split(TEXTS)), strict=True
    ):
        assert type(fitted[0]) is TfidfVectorizer
        assert fitted[0].vocabulary_ == expected[0].vocabulary_

    result = fastcv.evaluate(model, TEXTS, LABELS, cv=CV, models=True)
    assert [type(fitted[0]) for fitted in result.models] == [TfidfVectorizer] * 3

    def scorer(fitted, X, y):
        return len(fitted[0].vocabulary_)

    found = fastcv.cross_val_score(model, TEXTS, LABELS, cv=CV, scoring=scorer)
    np.testing.assert_array_equal(
        found, naive.scores(model, TEXTS, LABELS, CV.split(TEXTS), scorer)
    )
    search = fastcv.GridSearchCV(model, {"multinomialnb__alpha": [0.1, 1]}, cv=CV)
    assert type(search.fit(TEXTS, LABELS).best_estimator_[0]) is TfidfVectorizer


@pytest.mark.parametrize("options", [{"verify": 3}, {"engine": "refit"}])
def test_the_oracle_is_scikit_learns_whole_pipeline(options, tokenised):
    fastcv.evaluate(make_pipeline(TfidfVectorizer(), LOGISTIC), TEXTS, LABELS, cv=CV, **options)
    assert min(tokenised.values()) >= 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [MultinomialNB(), naive.converged(LOGISTIC)])
@pytest.mark.parametrize(
    ("vectoriser", "texts"),
    [
        (TfidfVectorizer(), np.where(np.arange(60) < 20, TEXTS, "?")),
        (TfidfVectorizer(min_df=21), np.where(np.arange(60) < 40, "ever", TEXTS + " x")),
        (TfidfVectorizer(min_df=30, max_df=0.6), TEXTS),
        (TfidfVectorizer(), [*TEXTS[:-1], np.nan]),
        (TfidfVectorizer(), [None, *TEXTS[1:]]),
        (TfidfVectorizer(), [b"\xff", *TEXTS[1:]]),
        (TfidfVectorizer(), TEXTS[:, None]),
        (TfidfVectorizer(min_df=-1), TEXTS),
        (CountVectorizer(ngram_range=(2, 1)), TEXTS),
        (CountVectorizer(vocabulary=["the", "the"]), TEXTS),
    ],
)
def test_errors_are_scikit_learns(vectoriser, texts, model):
    def outcome(package, error_score):
        options = {"cv": CV, "scoring": LOG_LOSS, "error_score": error_score}
        try:
            return package.cross_val_score(
                make_pipeline(vectoriser, model), texts, LABELS, **options
            )
        except Exception as error:
            # scikit-learn's `cross_val_score` puts its own name in the place of the estimator's.
            message = str(error).replace("cross_val_score", type(vectoriser).__name__)
            return type(error), message if error_score == "raise" else "all fits failed"

    for error_score in ("raise", np.nan):
        found, expected = outcome(fastcv, error_score), outcome(ms, error_score)
        if isinstance(expected, tuple):
            assert found == expected
        else:
            np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.filterwarnings("ignore")
def test_a_fold_with_no_vocabulary_leaves_the_others_converged():
    texts = np.where(np.arange(60) < 20, TEXTS, "?")
    model = make_pipeline(TfidfVectorizer(), LOGISTIC)
    with planning(forced=[RouteName.REFITTED_STEPS]):
        found = fastcv.cross_validate(
            model, texts, LABELS, cv=CV, return_train_score=True, scoring=LOG_LOSS
        )["train_score"]
    others = [(train, train) for train, _ in list(CV.split(texts))[1:]]
    expected = naive.scores(naive.converged(model), texts, LABELS, others, get_scorer(LOG_LOSS))
    np.testing.assert_allclose(found, [np.nan, *expected], rtol=1e-6)


@pytest.mark.parametrize(
    "vectoriser",
    [
        TfidfVectorizer(stop_words=["isn't"]),
        TfidfVectorizer(vocabulary=["And", "the"]),
        TfidfVectorizer(analyzer="char", stop_words="english"),
        TfidfVectorizer(dtype=np.int64),
    ],
)
def test_warnings_are_scikit_learns(vectoriser):
    def messages(package):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            package.cross_val_score(
                make_pipeline(vectoriser, MultinomialNB()), TEXTS, LABELS, cv=CV
            )
        return {str(warning.message) for warning in caught}

    assert messages(fastcv) == messages(ms) != set()


class Prefixes:
    def __init__(self, length):
        self.length = length

    def __call__(self, text):
        return [word[: self.length] for word in text.split()]


def test_a_users_tokeniser_is_shared_by_its_clones_and_by_no_other(tokenised):
    model = Pipeline([("words", CountVectorizer()), ("m", MultinomialNB())])
    grid = {"words__tokenizer": [Prefixes(2), Prefixes(3), str.split, lambda text: text.split("w")]}
    options = {"cv": CV, "scoring": LOG_LOSS, "refit": False}
    ours = fastcv.GridSearchCV(model, grid, **options).fit(TEXTS, LABELS).cv_results_
    assert tokenised[TEXTS[15]] == 4
    theirs = ms.GridSearchCV(model, grid, **options).fit(TEXTS, LABELS).cv_results_
    np.testing.assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])


def test_a_random_tokeniser_runs_in_each_fold(tokenised):
    rng = np.random.default_rng(0)
    vectoriser = CountVectorizer(
        analyzer=lambda text: [w for w in text.split() if rng.random() < 0.7]
    )
    fastcv.cross_val_score(make_pipeline(vectoriser, SGD), TEXTS, LABELS, cv=CV)
    assert min(tokenised.values()) >= 3


@pytest.mark.parametrize(
    ("analyser", "texts"),
    [
        (list, [text.split() for text in TEXTS]),
        (lambda text: map(len, text.split()), TEXTS),
        (lambda text: Counter(text.split()), TEXTS),
    ],
)
def test_texts_and_terms_that_are_no_strings(analyser, texts):
    model = make_pipeline(CountVectorizer(analyzer=analyser), MultinomialNB())
    found = fastcv.cross_val_score(model, texts, LABELS, cv=CV, scoring=LOG_LOSS)
    np.testing.assert_allclose(
        found, ms.cross_val_score(model, texts, LABELS, cv=CV, scoring=LOG_LOSS)
    )


def test_a_copy_in_another_process_serves_the_texts_that_were_counted(tokenised):
    shared = SharedVectorizer(TfidfVectorizer(), CountCache())
    shared.count_ahead(TEXTS[:50])
    copy = pickle.loads(pickle.dumps(shared))
    found = copy.fit_transform(TEXTS[10:40]), copy.transform(TEXTS[40:50])
    assert set(tokenised.values()) == {1}
    theirs = TfidfVectorizer()
    assert_identical(found[0], theirs.fit_transform(TEXTS[10:40]))
    assert_identical(found[1], theirs.transform(TEXTS[40:50]))
    assert_identical(copy.transform(TEXTS[45:]), theirs.transform(TEXTS[45:]))


def test_threads_share_the_counts(tokenised):
    model = make_pipeline(TfidfVectorizer(), MultinomialNB(alpha=1e-11))  # no engine takes it
    with parallel_config(backend="threading"):
        found = fastcv.cross_val_score(model, TEXTS, LABELS, cv=CV, scoring=LOG_LOSS, n_jobs=3)
    assert set(tokenised.values()) == {1}
    np.testing.assert_array_equal(found, by_refits(model))


def test_the_counts_of_earlier_analysers_make_room(monkeypatch):
    monkeypatch.setattr(counts, "_MAX_BYTES", 1)
    cache = CountCache()
    first = cache.counts_for(CountVectorizer())
    first.of(TEXTS)
    assert cache.counts_for(TfidfVectorizer(min_df=2)) is first
    cache.counts_for(CountVectorizer(lowercase=False))
    assert cache.counts_for(CountVectorizer()) is not first


def test_an_untested_scikit_learn_runs_its_own_vectoriser(monkeypatch, tokenised):
    monkeypatch.setattr("fastcv.compat.versions.NEWEST_TESTED", (1, 0))
    fastcv.cross_val_score(make_pipeline(TfidfVectorizer(), SGD), TEXTS, LABELS, cv=CV)
    assert set(tokenised.values()) == {3}
