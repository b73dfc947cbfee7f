"""``fit`` without ``--model``: the automatic model, judged on its own folds."""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from command_support import output_table, run
from numpy.testing import assert_allclose

from metricfit import AutoMetricClassifier, MetricClassifier, MetricRegressor, load
from metricfit.learning import _progress
from metricfit.learning._folds import stratified_folds
from metricfit.learning._own_folds import OwnFolds, keeping_folds, offer_blend
from metricfit.learning._training import check_target
from metricfit.metrics import get
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers
from metricfit.report._own_folds import rechosen
from metricfit.report._validation import Dataset
from metricfit.tasks._classify_fit import _kind
from metricfit.tasks._task import CommandOptions


def clinic(n_rows=240, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"dose": rng.normal(size=n_rows).round(2), "ward": rng.choice(list("abc"), n_rows)})
    days = 5 + 2 * table["dose"].abs() + (table["ward"] == "a") + rng.normal(size=n_rows)
    return table, days.round(2)


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counting(monkeypatch, kind):
    fits, fit = [], kind._fit
    monkeypatch.setattr(kind, "_fit", lambda model, *arguments: fits.append(1) or fit(model, *arguments))
    return fits


def test_classes_get_the_automatic_model_of_python_from_one_fit(monkeypatch):
    X, days = clinic()
    X.assign(late=(y := days > 7.5)).to_csv("a.csv", index=False)
    fits = counting(monkeypatch, AutoMetricClassifier)
    result = run("fit a.csv --target late --metric f2 --report page.html -o m")
    assert len(fits) == 1
    assert "240 held-out rows, 5 folds" in result.stdout
    assert re.search(r"(?m)^Validating: (\d+) of \1, after", result.stderr)
    assert "same answer" not in result.stderr
    assert re.search(r"(?s)A blended model.*features that matter.*?<tr><th>dose<", Path("page.html").read_text())
    model, saved = AutoMetricClassifier("f2").fit(X, y), load("m")
    written = output_table("predict m a.csv --scores")
    assert written["prediction"].tolist() == model.predict(X).tolist()
    assert_allclose(written["probability"], model.predict_proba(X)[:, 1], atol=1e-5)
    assert saved.score(X, y) == saved.score(X, y.astype(str)) == saved.check(X, y).estimate == model.score(X, y)


def test_a_number_gets_the_automatic_model_of_python_from_one_fit(monkeypatch):
    X, days = clinic()
    X.assign(days=days, family=(family := np.arange(240) // 4)).to_csv("a.csv", index=False)
    fits = counting(monkeypatch, MetricRegressor)
    result = run("fit a.csv --target days --cost pinball@0.8 --split-by family --seed 3 -o m")
    assert len(fits) == 1
    model = MetricRegressor("pinball@0.8", random_state=3).fit(X, days, groups=family)
    assert_allclose(output_table("predict m a.csv")["prediction"], model.predict(X), rtol=1e-5)
    # The rows that made the choices flatter them.
    assert 1 < float(re.search(r"metricfit +([\d.]+)", result.stdout)[1]) / -model.held_out_score_ < 1.1


@pytest.mark.parametrize(
    ("given", "kind"),
    [
        ({}, "auto"),
        ({"time_limit": 9}, "auto"),
        ({"C": 2}, "linear"),
        ({"search": False}, "linear"),
        ({"smoothing": 0}, "linear"),
        ({"gamma": 1, "C": 2}, "rbf"),
        ({"model": "boosted", "smoothing": 1}, "boosted"),
        ({"C": 2, "monotone": ["a=+"]}, "takes no -C; leave that out."),
        ({"model": "linear", "gamma": 1}, "takes no --gamma; leave that out, or pass --model rbf or poly."),
    ],
)
def test_options_choose_the_model_that_they_belong_to(given, kind):
    if " " in kind:
        with pytest.raises(ValueError, match=kind):
            _kind(CommandOptions(**given))
    else:
        assert _kind(CommandOptions(**given)) == kind


def test_the_labels_of_judged_rows_change_neither_the_blend_nor_the_decision():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    folds = stratified_folds(y, 5, 0)
    tested = np.concatenate([test for _, test in folds])
    members = [SimpleNamespace(scores=y[tested, None] + rng.normal(size=(300, 1))) for _ in range(3)]

    def answers(flipped):
        data = check_target(get("f1"), None, y, None, None)
        data = replace(data, codes=np.where(np.isin(np.arange(300), tested[flipped]), 1 - y, y))
        with keeping_folds() as kept:
            offer_blend(members, data, folds, None, None, None)
        policy, scores = kept[0].choose(np.arange(60, 300), np.arange(60))
        return policy.shown_scores(scores)

    assert_allclose(answers(slice(60)), answers(slice(0)))
    assert not np.allclose(answers(slice(60, 120)), answers(slice(0)))


@pytest.mark.parametrize("kind", ["shuffled", "in time", "one fold"])
def test_each_row_is_judged_by_the_choices_of_other_groups_and_earlier_times(kind):
    groups = np.arange(200) // 2
    cases = Cases(np.arange(200) % 3, groups=groups, times=groups * 1.0 if kind == "in time" else None)
    folds = cases.folds(5, 0)[: 1 if kind == "one fold" else 5]
    tested = np.concatenate([test for _, test in folds])

    def choose(choosing, judged):
        assert len(choosing) >= 20
        assert not np.isin(groups[tested[judged]], groups[tested[choosing]]).any()
        assert kind != "in time" or tested[choosing].max() < tested[judged].min()
        return tested[judged]

    model = SimpleNamespace(feature_names_in_=[], feature_importances_=[])
    own = rechosen(model, OwnFolds(folds, choose), cases, lambda rows, _: Answers(rows))
    assert len(own.folds) == {"shuffled": 5, "in time": 4, "one fold": 1}[kind]
    for train, test in own.folds:
        training, held_out = Dataset(cases).split(train, test)
        assert own.contender(training)(held_out).actions.tolist() == test.tolist()


def test_a_model_that_gives_one_answer_says_so():
    X, days = clinic()
    X.assign(rare=np.arange(240) % 20 == 0).to_csv("a.csv", index=False)
    notes = run("fit a.csv --target rare --no-search -o m").stderr
    assert re.search("every row the same answer, 'False'.*--metric f1 or mcc", notes)
    X.assign(sold=days * (np.arange(240) % 5 == 0)).to_csv("a.csv", index=False)
    notes = run("fit a.csv --target sold --cost absolute --actions integer --model linear -o m").stderr
    assert re.search("every row the same answer, 0:.*--cost rmse", notes)


@pytest.mark.parametrize(("options", "settings"), [("", {}), ("--gamma 0.3", {"kernel": "rbf", "gamma": 0.3})])
def test_a_model_that_can_overfit_is_retuned_on_the_folds_that_judged_it(monkeypatch, options, settings):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3300, 40 - 34 * len(settings) // 2))).add_prefix("x")
    table = X.assign(y=(X["x0"] + rng.normal(size=3300) > 0) * 1)
    table[:300].to_csv("a.csv", index=False)
    Path("costs.csv").write_text(",0,1\n0,0,1\n1,2,0\n")
    fits = counting(monkeypatch, MetricClassifier)
    run(f"fit a.csv --target y --costs costs.csv -C 30 --no-search {options} -o m")
    assert len(fits) == 6
    retuned = load("m").retune("precision given recall >= 0.8")
    assert get("recall")(table["y"][300:], retuned.predict(X[300:])) == pytest.approx(0.8, abs=0.06)


def test_a_log_gets_a_line_of_progress_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(_progress, "time", SimpleNamespace(monotonic=iter([0, 1, 6, 7, 9]).__next__))
    with _progress.count_progress(1, 4) as tick:
        list(map(tick, range(4)))
    remarks = ["2 of 4, after 6 s", "4 of 4, after 9 s"]
    assert capsys.readouterr().err.splitlines() == [f"Validating: {remark}" for remark in remarks]
