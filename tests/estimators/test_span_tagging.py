"""Taggers whose metric judges all the tags together, and the inputs that sklearn-crfsuite takes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from labellings import chain, labellings, score_of
from numpy.testing import assert_allclose
from sklearn.metrics import f1_score

from metricfit import GraphTagger, SequenceTagger, load, save
from metricfit.estimators.taggers._text import TextTagger
from metricfit.metrics import get
from metricfit.metrics._spans import count_spans, spans


def sentences(n, seed, ends=None):
    """Return noisy evidence of spans, beside a rare word for each token by which a model can overfit."""
    rng = np.random.default_rng(seed)
    X, y = [], []
    for _ in range(n):
        tags = []
        while len(tags) < 7:
            kind, length = rng.choice(["A", "B"], p=[0.8, 0.2]), rng.integers(1, 4)
            prefixes = ["B"] + ["I"] * (length - 1)
            if ends:
                prefixes[-1] = ends[0] if length > 1 else ends[1]
            tags += [f"{prefix}-{kind}" for prefix in prefixes] if rng.random() < 0.2 else ["O"]
        hints = [tag if rng.random() < 0.75 else rng.choice(["O", "B-A", "I-A"]) for tag in tags]
        X.append([{"hint": str(hint), "word": str(rng.integers(10**6))} for hint in hints])
        y.append(tags)
    return X, y


TRAIN, TEST = sentences(200, 0), sentences(600, 1)


@pytest.fixture(scope="module")
def f1_tagger():
    return SequenceTagger("span_f1").fit(*TRAIN)


def test_f_beta_trades_precision_for_recall_and_beats_training_on_accuracy(f1_tagger):
    models = SequenceTagger("span_f0.5").fit(*TRAIN), f1_tagger, SequenceTagger("span_f3").fit(*TRAIN)
    strict, even, lenient = (count_spans(TEST[1], model.predict(TEST[0]))[0] for model in models)
    assert strict.precision > lenient.precision + 0.05
    assert lenient.recall > strict.recall + 0.05
    assert f1_tagger.score(*TEST) == pytest.approx(even.f1)
    assert models[2].score(*TEST) > get("span_f3")(TEST[1], SequenceTagger().fit(*TRAIN).predict(TEST[0])) + 0.02


def test_a_constraint_is_set_on_held_out_sentences_and_holds_on_new_ones():
    model = SequenceTagger("span_precision given span_recall >= 0.55", C=5, confidence=0.9).fit(*TRAIN)
    [report] = model.constraints_
    assert (report["constraint"], report["met"]) == ("span_recall >= 0.55", True)
    assert count_spans(TRAIN[1], model.predict(TRAIN[0]))[0].recall > 0.95  # it does overfit
    assert 0.55 <= count_spans(TEST[1], model.predict(TEST[0]))[0].recall < 0.7


def test_a_constraint_out_of_reach_warns_with_the_best_value():
    with pytest.warns(UserWarning, match=r"recall >= 0\.999"):
        model = SequenceTagger("span_precision given span_recall >= 0.999").fit(*TRAIN)
    assert not model.constraints_[0]["met"]


@pytest.mark.parametrize("metric", ["span_f1", "f1", "macro_f1", "kappa", "accuracy"])
def test_the_held_out_score_is_that_of_the_development_set_even_with_unseen_tags(metric):
    X_dev, y_dev = sentences(60, 2)
    y_dev[0] = ["B-0", *y_dev[0][1:]]
    model = SequenceTagger(metric, forbidden="bio").fit(*TRAIN, X_dev=X_dev, y_dev=y_dev)
    assert model.held_out_score_ == pytest.approx(model.score(X_dev, y_dev))


def test_qwk_is_refused_on_tags_that_have_no_order():
    with pytest.raises(ValueError, match="qwk needs the order"):
        SequenceTagger("qwk").fit(*TRAIN)


@pytest.mark.parametrize("ends", ["ES", "LU"])
def test_other_schemes_are_predicted_well_formed(ends):
    X, y = sentences(200, 0, ends)
    model = SequenceTagger("span_f1", smoothing=np.inf).fit(X[:150], y[:150])
    for tags in model.predict(X[150:]):
        for _, start, end in spans(tags):
            assert (tags[start][0], tags[end - 1][0]) == (("B", ends[0]) if end - start > 1 else (ends[1],) * 2)
    assert model.score(X[150:], y[150:]) > 0.5


def test_each_predicted_span_comes_with_its_probability(f1_tagger):
    X = [*TEST[0][:30], []]
    described = f1_tagger.predict_spans(X)
    assert [[span[:3] for span in row] for row in described] == [list(spans(tags)) for tags in f1_tagger.predict(X)]
    assert min(span.probability for row in described for span in row) > f1_tagger.threshold_
    # A sequence of one token is a span of kind A exactly when its tag is of that kind.
    [[span]], [[marginals]] = (
        predict([[{"hint": "B-A"}]]) for predict in (f1_tagger.predict_spans, f1_tagger.predict_marginals)
    )
    assert span == ("A", 0, 1, pytest.approx(marginals["B-A"] + marginals["I-A"]))


def test_spans_may_be_left_out_though_training_has_no_o():
    X, y = [[{"w": "a"}, {"w": "b"}], [{"w": "b"}]] * 6, [["B-A", "B-B"], ["B-B"]] * 6
    model = SequenceTagger("span_f1", forbidden="bio").fit(X, y)
    assert model.predict(X) == y
    model._rule_parameters[:] = 1.0
    assert model.predict(X[:1]) == [["O", "O"]]


def rare_classes(n, seed, shares):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), size=(n, 6), p=shares)
    return list(1.3 * np.eye(len(shares))[y] + rng.normal(size=(n, 6, len(shares)))), y.tolist()


@pytest.mark.parametrize("graphs", [False, True], ids=["sequences", "graphs"])
@pytest.mark.parametrize(("metric", "shares"), [("f1", [0.93, 0.07]), ("macro_f1", [0.88, 0.06, 0.06])])
def test_token_metrics_beat_training_on_accuracy(metric, shares, graphs):
    train, (X, y) = rare_classes(200, 0, shares), rare_classes(400, 1, shares)
    if graphs:
        ring = [*chain(6).tolist(), [5, 0]]
        train, X = ([(x, ring) for x in train[0]], train[1]), [(x, ring) for x in X]
    tagger, average = GraphTagger if graphs else SequenceTagger, "binary" if metric == "f1" else "macro"
    model = tagger(metric).fit(*train)
    ours, plain = (
        f1_score(np.ravel(y), np.ravel(m.predict(X)), average=average) for m in (model, tagger().fit(*train))
    )
    assert model.score(X, y) == pytest.approx(ours)
    assert ours > plain + 0.02


def test_f1_over_tags_with_an_o_is_the_micro_average_of_the_others():
    model = SequenceTagger("f1").fit(*TRAIN)
    truth, predicted = np.concatenate(TEST[1]), np.concatenate(model.predict(TEST[0]))
    expected = f1_score(truth, predicted, labels=["B-A", "B-B", "I-A", "I-B"], average="micro")
    assert model.score(*TEST) == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["span_f1 given span_precision >= 0.6", "f2", "macro_f1"])
def test_the_decision_survives_a_model_file_and_a_pickle(metric, tmp_path):
    words = [[token["hint"] for token in sentence] for sentence in TRAIN[0][:90]]
    text = TextTagger(SequenceTagger(metric, forbidden="bio"), "conll", [0], 1).fit(words, TRAIN[1][:90])
    save(text, tmp_path / "a.model")
    for twin in (load(tmp_path / "a.model"), pickle.loads(pickle.dumps(text))):
        assert twin.predict_spans(words) == text.predict_spans(words)
        for name in ("threshold_", "C_", "held_out_score_", "constraints_"):
            assert getattr(twin.tagger, name) == getattr(text.tagger, name)


TWO = [np.eye(2), np.eye(2)]


@pytest.mark.parametrize(
    ("model", "y", "options", "message"),
    [
        (SequenceTagger("span_f1"), [["NOUN", "VERB"]] * 2, {}, "needs tags such as B-LOC"),
        (SequenceTagger("span_f1"), [["I-A", "O"]] * 2, {}, "starts with 'I-A'.*convert"),
        (SequenceTagger("span_f1 given recall >= 0.9"), [["B", "O"]] * 2, {}, "cannot use 'recall'"),
        (SequenceTagger("span_accuracy"), [["B", "O"]] * 2, {}, "cannot use 'span_accuracy'"),
        (GraphTagger("span_f1"), [["B", "O"]] * 2, {}, "only sequences"),
        (SequenceTagger("f1"), [[0, 1], [1, 2]], {}, "use 'macro_f1'"),
        (SequenceTagger("f1", confidence=0.9), [[0, 1]] * 2, {}, "has no constraint"),
        (SequenceTagger("f1"), [[0, 1]] * 2, {"node_weights": [[1, 2]] * 2}, "node_weights multiply costs"),
        (SequenceTagger("f1"), [[0, 1]] * 2, {"sample_weight": [1, 0]}, "only one example"),
        (SequenceTagger("f1"), [[0, 1]] * 2, {"X_dev": TWO, "y_dev": [[0, 0]] * 2}, "held-out examples hold nothing"),
        (SequenceTagger(), [[0, 1]] * 2, {"X_dev": TWO}, "go together"),
        (SequenceTagger(), [[0, 1]] * 2, {"X_dev": TWO, "y_dev": [[0, 1], [0]]}, "In X_dev and y_dev: Example 1"),
    ],
)
def test_what_cannot_be_done_is_refused(model, y, options, message):
    with pytest.raises(ValueError, match=message):
        model.fit(TWO, y, **options)


def test_the_default_c_rises_with_rare_features_alone(f1_tagger):
    assert pytest.approx(10) == f1_tagger.C_
    assert SequenceTagger().fit(*rare_classes(50, 0, [0.5, 0.5])).C_ == 0.5


@pytest.mark.parametrize("metric", ["accuracy", "span_f1"])
def test_empty_sequences_change_nothing(metric):
    X, y = TRAIN[0][:40], TRAIN[1][:40]
    plain, padded = SequenceTagger(metric).fit(X, y), SequenceTagger(metric).fit([[], *X, []], [[], *y, []])
    assert_allclose(padded.coef_, plain.coef_)
    assert padded.predict([[], X[0], [], X[1]]) == [[], *plain.predict(X[:1]), [], *plain.predict(X[1:2])]
    assert padded.score([[], *X], [[], *y]) == plain.score(X, y)
    assert padded.predict([[]]) == padded.predict_marginals([[]]) == padded.predict([[]], best_path=True) == [[]]


def test_an_empty_sequence_may_lead_frames_and_edge_features_and_keeps_the_numbering():
    example = pd.DataFrame(np.eye(2), columns=["a", "b"]), np.ones((1, 1))
    model = SequenceTagger(forbidden=[(None, 0), (1, None)]).fit([[], example, example], [[], [1, 0], [1, 0]])
    assert model.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="Example 1 has no labelling"):
        model.predict([[], (example[0][:1], np.ones((0, 1)))])


def test_a_vector_in_a_feature_dict_is_a_feature_for_each_entry():
    X, y = rare_classes(20, 0, [0.5, 0.5])
    dense = SequenceTagger(tol=1e-6).fit(X, y)
    for vector in (np.asarray, list, np.float32):
        model = SequenceTagger(tol=1e-6).fit([[{"v": vector(row)} for row in x] for x in X], y)
        assert model.feature_names_in_.tolist() == ["v:0", "v:1"]
        assert_allclose(model.coef_, dense.coef_, atol=1e-3)
    with pytest.raises(ValueError, match="the feature 'v:1' is nan"):
        model.predict([[{"v": [0.0, np.nan]}]])


def test_the_item_sequences_of_crfsuite_are_read():
    pycrfsuite = pytest.importorskip("pycrfsuite")
    X, y = TRAIN[0][:20], TRAIN[1][:20]
    items = list(map(pycrfsuite.ItemSequence, X))
    assert SequenceTagger().fit(items, y).predict(items) == SequenceTagger().fit(X, y).predict(X)


def test_the_best_path_has_the_highest_score():
    X, y = rare_classes(30, 0, [0.4, 0.3, 0.3])
    model, every = SequenceTagger().fit(X, y), labellings(6, 3)
    for x, path in zip(X, model.predict(X, best_path=True), strict=True):
        totals = score_of(every, x @ model.coef_.T + model.intercept_, chain(6), model.transitions_)
        totals += model.start_transitions_[every[:, 0]] + model.end_transitions_[every[:, -1]]
        assert path == every[totals.argmax()].tolist()


def documents(n, rng):
    """Return documents of 15 sentences. In some, the hint at each span is lost, so their errors come together."""
    X, y = [], []
    for strength in rng.choice([0.0, 3.0], n, p=[0.25, 0.75]):
        inside = rng.random((15, 4)) < 0.3
        X += list((strength * inside + rng.normal(size=inside.shape))[:, :, None])
        y += np.where(inside, "B-x", "O").tolist()
    return X, y


def test_a_bound_allows_for_the_spans_of_a_document_depending_on_each_other():
    rng = np.random.default_rng(0)
    train, (X_new, y_new) = documents(4, rng), documents(200, rng)
    model = SequenceTagger("span_precision given span_recall >= 0.75", smoothing=np.inf, confidence=0.9)
    reached = []
    for _ in range(30):
        X_dev, y_dev = documents(26, rng)
        reached.append(get("span_recall")(y_new, model.fit(*train, X_dev=X_dev, y_dev=y_dev).predict(X_new)))
    # Over many studies, 15% of the claims are false. If spans count as independent, half are.
    assert np.mean(np.array(reached) < 0.75) <= 0.3
    assert np.median(reached) < 0.95
