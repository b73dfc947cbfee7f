import json

import numpy as np
import pandas as pd
import pytest
from command_support import output_table, run
from export_support import answers, assert_agrees, exported, opened, table
from scipy import sparse

import metricfit
from metricfit import AutoMetricClassifier, MetricClassifier, MetricClassifierCV
from metricfit.estimators.auto import _classifier
from metricfit.learning.blends import _members
from metricfit.metrics import Abstain, CostMatrix

X, SIGNAL = table()
NEW, _ = table(300, seed=1)
LABELS = np.where(SIGNAL > 1, "bad", "good")
GRADES = np.digitize(SIGNAL, [-0.5, 0.7, 2])
NUMBERS = ["income", "children", "is_member"]
A, B = (own[NUMBERS].assign(debt=own.debt.fillna(30)).astype(float) / [10, 1, 1, 10] for own in (X, NEW))


def with_every_member(model, X, y, **told):
    """Fit an automatic model whose blend keeps all its members, however poor."""
    fit_blend = _classifier.fit_blend

    def evenly(scores, *rest, **options):
        slopes, weights, intercept = fit_blend(scores, *rest, **options)
        return np.ones_like(slopes), np.full_like(weights, 1 / len(weights)), intercept

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_classifier, "fit_blend", evenly)
        patch.setattr(_members, "_MANY_ROWS", 300)
        patch.setattr(_members, "_MANY_KEYS", 100)
        return model.fit(X, y, **told)


@pytest.fixture(scope="module")
def auto():
    model = AutoMetricClassifier("f1", pos_label="bad", cv=2)
    return with_every_member(model, X, LABELS, sensitive_features=X.insured)


@pytest.fixture(scope="module")
def session(auto):
    return exported(auto)


def test_the_file_is_laid_out_as_documented(session):
    texts = {"city", "shop", "insured"}
    assert [(one.name, one.type, one.shape) for one in session.get_inputs()] == [
        (name, "tensor(string)" if name in texts else "tensor(double)", ["n"]) for name in X
    ]
    assert [(one.name, one.shape) for one in session.get_outputs()] == [
        ("prediction", ["n"]),
        ("probability", ["n", 2]),
    ]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["bad", "good"]


def test_every_view_of_an_automatic_model_agrees(auto, session):
    views = {part.view for part in auto._scorer.blend.parts}
    assert views == {member.view for member in _members.MEMBERS}
    assert_agrees(auto, NEW, session)


def test_a_row_has_the_same_answer_alone(session):
    together = answers(session, NEW)["probability"]
    alone = [answers(session, NEW[row : row + 1])["probability"][0] for row in range(20)]
    np.testing.assert_allclose(alone, together[:20], atol=1e-6)


def test_cells_are_read_as_python_reads_them(auto, session):
    cities = ["ZÜRICH", "zu\u0308rich", " new \t york. ", "\uff2eew\u00a0York", "NewYork", "STRASSE", "österreich"]
    cities += ["", "NA", " n/a ", "na", "Paris", "New York City", "New Yor", "東京", "x" * 5000]
    rows = NEW[: len(cities)].assign(city=cities, insured=["y", "TRUE", "0", "no.", "", "perhaps", "1.0", "F"] * 2)
    rows.loc[::3, ["income", "opened"]] = None
    assert_agrees(auto, rows.assign(is_member=[1, 0, np.nan, 1] * 4), session)


def test_an_infinite_number_stops_the_run(session):
    with pytest.raises(Exception, match="A number is infinite"):
        answers(session, NEW.assign(income=np.inf))


def test_each_group_has_its_threshold_and_an_unknown_one_stops_the_run(auto):
    fair = auto.retune("f1 given gap(recall) <= 0.05")
    assert np.ptp(fair._policy.threshold) > 0
    session = assert_agrees(fair, NEW, sensitive_features=NEW.insured)
    with pytest.raises(Exception, match="A group in insured was not seen in training"):
        answers(session, NEW.assign(insured="perhaps"))


def test_costs_that_name_columns_are_inside_and_need_every_number(auto):
    priced = auto.retune(CostMatrix([[0, "income + sqrt(fee)", 6], ["max(fee, 9)", 0, 6]], ["bad", "good", "refer"]))
    rows = NEW.assign(fee=np.linspace(0, 60, len(NEW)))
    session = assert_agrees(priced, rows)
    assert set(answers(session, rows)["prediction"]) == {"bad", "good", "refer"}
    with pytest.raises(Exception, match="The costs need a number in every row of 'fee'"):
        answers(session, rows.assign(fee=np.nan))
    with pytest.raises(Exception, match="cost is not finite"):
        answers(session, rows.assign(fee=-1.0))


def test_an_automatic_model_of_an_array_and_many_classes_agrees():
    A, B = (own[["income", "debt", "children"]].to_numpy() for own in (X, NEW))
    session = assert_agrees(with_every_member(AutoMetricClassifier("macro_f1", cv=2), A[:200], GRADES[:200]), B)
    assert [(one.name, one.shape) for one in session.get_inputs()] == [("X", ["n", 3])]


def test_prose_in_any_script_agrees():
    random = np.random.default_rng(0)
    words = ["Late", "fee", "ÜBER", "naïve", "किताब", "東京都", "日本", "don't", "a_b", "42", "(refund)", "Ελλάς,"]
    words += [f"word{letter}" for letter in "abcdefghij"]
    notes, more = (
        pd.DataFrame({"note": [" ".join(random.choice(words, size)) for size in random.integers(8, size=200)]})
        for _ in "12"
    )
    y = notes.note.str.contains("東京|ÜBER|किताब|fee")
    model = with_every_member(AutoMetricClassifier(cv=2), notes, y)
    assert model._schema.columns[0].kind == "text"
    session = assert_agrees(model, more.assign(note=more.note + random.choice(["", "!", " new", "京都fee"], 200)))
    assert not answers(session, pd.DataFrame({"note": [""]}))["prediction"][0]


ORDERED = CostMatrix(np.subtract.outer(range(4), range(4)) ** 2)
OWN_ACTIONS = pd.DataFrame([[1, "3*income"], ["2 + children", 0]], ["bad", "good"], ["refuse", "lend"])


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MetricClassifier(), SIGNAL > 1),
        (MetricClassifier(), GRADES),
        (MetricClassifier("f2", pos_label="bad"), LABELS),
        (MetricClassifier("roc_auc", pos_label="bad"), LABELS),
        (MetricClassifier("macro_f1"), GRADES),
        (MetricClassifier(ORDERED), GRADES),
        (MetricClassifier(Abstain(0.35)), LABELS),
        (MetricClassifier(CostMatrix([[0, 3], [1, 0]]), smoothing=0), LABELS),
        (MetricClassifier(CostMatrix([[0, "income"], ["2 + children", 0]])), LABELS),
        (MetricClassifier(CostMatrix(OWN_ACTIONS)), LABELS),
        (MetricClassifier(kernel="rbf"), LABELS),
        (MetricClassifier(kernel="poly"), GRADES),
        (MetricClassifierCV(Cs=[1.0], cv=2), GRADES + 0.0),
    ],
    ids=lambda value: str(getattr(value, "metric", ""))[:20],
)
def test_each_rule_of_a_linear_model_agrees(model, y):
    session = assert_agrees(model.fit(A, y), B)
    assert [one.name for one in session.get_inputs()] == list(A)


@pytest.mark.parametrize(("metric", "y"), [("macro_f1", GRADES), ("accuracy", SIGNAL > 1)])
def test_a_retuned_linear_model_of_a_sparse_matrix_agrees(metric, y):
    model = MetricClassifier(metric, cv=2).fit(sparse.csr_array(A), y).retune("balanced_accuracy")
    session = assert_agrees(model, B.to_numpy())
    with pytest.raises(Exception, match="A row has a gap"):
        answers(session, np.full((1, 4), np.nan))


def test_groups_made_from_a_feature_get_their_own_input():
    groups, new = (pd.DataFrame({"income": own.income > 2, "is_member": own.is_member}) for own in (A, B))
    groups["income"], new["income"] = (own.income.map({True: "high", False: "low"}) for own in (groups, new))
    model = MetricClassifier("accuracy given gap(recall) <= 0.1", cv=2)
    model.fit(A, SIGNAL > 1, sensitive_features=groups)
    assert_agrees(model, B, inputs={"income_group": new.income}, sensitive_features=new)


def test_the_command_exports_what_the_command_fitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = NEW.assign(children=NEW.children.replace(3, -999), code=["007", "12", "7", "99"] * 75)
    X.assign(code=np.where(SIGNAL > 0, "007", "012"), label=LABELS).to_csv("old.csv", index=False)
    rows.to_csv("new.csv", index=False)
    run("fit old.csv --target label --model linear --no-search --category code --missing -999 -o a.model")
    assert "Saved a.onnx" in run("export a.model -o a.onnx").output
    session = assert_agrees(metricfit.load("a.model"), rows, opened("a.onnx"))
    assert answers(session, rows)["prediction"].tolist() == output_table("predict a.model new.csv").prediction.tolist()
