"""Metrics that count rows, in folds that hold only a share of them."""

import re

import numpy as np
import pandas as pd
import pytest
from command_support import run

from metricfit.metrics import ConfusionMetric, get
from metricfit.metrics._shares import for_share


@pytest.mark.parametrize(
    ("metric", "n_classes"),
    [
        (get("recall given pp <= 40 and precision >= 0.2"), 2),
        (get("TP - 0.01*pp^2 given fp <= 5 + 0.1*all").with_pos_label(0), 2),
        (get("f1 given worst(pp) <= 20"), 2),
        (ConfusionMetric(lambda c: c.fn / c.ap, False, subject_to="fp <= 7"), 2),
        (get("macro_f1 given macro(fp) <= 9"), 3),
    ],
    ids=str,
)
def test_a_quarter_of_the_rows_is_judged_as_four_copies_of_it_would_be(metric, n_classes):
    y, predicted, groups = np.random.default_rng(0).integers(n_classes, size=(3, 30))
    part, copies = for_share(metric, 0.25), np.full(30, 4.0)
    assert part(y, predicted) == pytest.approx(metric(y, predicted, copies))
    assert part.greater_is_better == metric.greater_is_better
    reports = part.check_constraints(y, predicted, None, groups), metric.check_constraints(y, predicted, copies, groups)
    for own, whole in zip(*reports, strict=True):
        assert (own["value"], own["met"]) == (pytest.approx(whole["value"]), whole["met"])


def test_only_a_number_of_top_rows_is_scaled():
    assert for_share(get("precision@400").with_pos_label("a"), 0.8) == get("precision@320").with_pos_label("a")
    assert str(for_share(get("ndcg@2"), 0.1)) == "ndcg@1"
    for name in ("precision@5%", "partial_auc@1", "f2 given pp/all <= 0.1", "span_f1", "accuracy", "qwk"):
        assert for_share(get(name), 0.5) == get(name)


@pytest.mark.parametrize("command", ["fit --no-search -o m", "compare --folds 2"])
def test_every_contender_flags_about_as_many_rows_as_the_bound_allows(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    pd.DataFrame({"x": x, "y": (x + rng.normal(size=2000) > 1) * 1}).to_csv("a.csv", index=False)
    shown = run(f"{command} a.csv --target y --metric 'recall given pp <= 200'").stdout
    flagged = re.findall(r"(?m)^(?:metricfit|.*best (?:threshold|decision))  .* ([\d.]+) (?:met|missed)$", shown)
    first, second, *trees = map(float, flagged)
    assert (first, second) == pytest.approx((200, 200), rel=0.15)
    # The mean of several boosters has fewer extreme scores than each, so it may flag fewer.
    assert all(100 < count < 230 for count in trees)
