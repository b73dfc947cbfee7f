import pickle

import numpy as np
import pandas as pd
import pytest
from fair_support import RATES, differences, grouped_data, primal_loss
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import kstest
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from support import shared

from metricfit import FairClassifier, load, save
from metricfit.model._fair_rule import row_hashes

X, Y, GROUPS = grouped_data()


class SelfGrouping(FairClassifier):
    """scikit-learn's checks pass no groups. This deals the rows out in turn to fit, and puts all in one to predict."""

    def fit(self, X, y, *, sample_weight=None):
        groups = np.arange(len(y) if isinstance(y, list) else np.asarray(y).size) % 2
        return super().fit(X, y, sensitive_features=groups, sample_weight=sample_weight)

    def _rows(self, X, sensitive_features):
        return super()._rows(X, np.zeros(X.shape[0] if sparse.issparse(X) else len(np.asarray(X)), dtype=int))


def expected_failures(estimator):
    reason = "repeating rows changes the groups that the test's subclass deals out; a test below covers weights"
    failures = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    return failures | {"check_classifiers_train": "predict meets the criterion, so it is not the likelier class"}


@parametrize_with_checks([SelfGrouping()], expected_failed_checks=expected_failures)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def fit(X=X, y=Y, groups=GROUPS, sample_weight=None, **options):
    return FairClassifier(**options).fit(X, y, sensitive_features=groups, sample_weight=sample_weight)


def chances(model, X=X, groups=GROUPS):
    return model.predict_proba(X, sensitive_features=groups)[:, 1]


@pytest.mark.parametrize("C", [1e-3, 1, 1e3])
@pytest.mark.parametrize(("n_groups", "tolerance"), [(2, 0), (2, 0.1), (7, 0), (7, 0.05)])
def test_demographic_parity_holds_on_the_training_rows(n_groups, tolerance, C):
    X, y, groups = grouped_data(n_groups=n_groups)
    found = chances(fit(X, y, groups, tolerance=tolerance, C=C), X, groups)
    widest = (differences("demographic_parity", y, groups) @ found).max()
    assert widest <= tolerance + 1e-6
    assert widest >= tolerance - 1e-6 or C < 1


@pytest.mark.parametrize(("n_groups", "tolerance"), [(2, 0), (4, 0), (4, 0.03)])
@pytest.mark.parametrize("criterion", ["equal_opportunity", "equalized_odds"])
def test_repair_makes_the_other_criteria_hold_too(criterion, n_groups, tolerance):
    old, new = grouped_data(6000, n_groups), grouped_data(20000, n_groups, seed=1)
    repaired, published = (fit(*old, criterion=criterion, tolerance=tolerance, repair=r) for r in (True, False))

    def violation(model, X, y, groups):
        return (differences(criterion, y, groups) @ chances(model, X, groups)).max() - tolerance

    assert violation(repaired, *old) < 1e-6 < violation(published, *old) < violation(fit(*old, tolerance=1), *old)
    assert violation(repaired, *new) < 0.03
    assert repaired.flips_.sum(axis=1).max() < 1
    assert not published.flips_.any()


def test_repair_flips_as_few_decisions_as_possible():
    repaired, published = (chances(fit(criterion="equal_opportunity", repair=r)) for r in (True, False))
    low, high = sorted((group == GROUPS for group in (0, 1)), key=lambda rows: published[rows & (Y == 1)].mean())
    under, over = (published[rows & (Y == 1)].mean() for rows in (low, high))
    raising, lowering = (
        (over - under) / (1 - under) * (1 - published[low]).sum(),
        (1 - under / over) * published[high].sum(),
    )
    assert np.abs(repaired - published).sum() <= min(raising, lowering) + 1e-6
    assert not fit().flips_.any()


@pytest.mark.parametrize("criterion", RATES)
def test_the_fit_minimises_the_objective_of_an_independent_optimiser(criterion):
    (X, _, groups), y = grouped_data(16), np.arange(16) // 8
    model, constraints = fit(X, y, groups, criterion=criterion, tolerance=0.02), differences(criterion, y, groups)

    def objective(w):
        return 0.5 * w @ w + primal_loss(X @ w[:3] + w[3], y, constraints, 0.02)

    weights = np.append(model.coef_, model.intercept_)
    assert objective(weights) == pytest.approx(model.objective_, abs=1e-5)
    assert min(objective(weights + step) for step in 0.02 * np.vstack([np.eye(4), -np.eye(4)])) > model.objective_


@pytest.mark.parametrize("tolerance", [0.9, np.inf])
@pytest.mark.parametrize("criterion", RATES)
def test_a_large_tolerance_gives_logistic_regression(criterion, tolerance):
    model, ones = fit(criterion=criterion, tolerance=tolerance, C=0.1), np.column_stack([X, np.ones(len(X))])
    expected = LogisticRegression(fit_intercept=False, tol=1e-10).fit(ones, Y, np.full(len(Y), 0.1))
    assert not model.multipliers_.any()
    assert_allclose(chances(model), expected.predict_proba(ones)[:, 1], atol=1e-4)
    assert tolerance < 1 or (model.predict(X, sensitive_features=GROUPS) == expected.predict(ones)).all()


def test_tolerance_buys_accuracy():
    reports = [fit(tolerance=t).report(X, Y, sensitive_features=GROUPS) for t in (0, 0.1, 0.2, 1)]
    assert (np.diff([report.probabilities.error for report in reports]) < 0).all()


def test_rates_that_the_weights_alone_make_equal_leave_new_rows_uncapped():
    X, y, groups = grouped_data(shift=0.3)
    X = np.column_stack([X, groups])
    model = fit(X, y, groups)
    assert 0 < np.abs(model.multipliers_).max() < 1
    assert_allclose(np.sort(chances(model, np.array([[50, 0, 0, 0], [-50, 0, 0, 1]]), [0, 1])), [0, 1], atol=1e-9)


@pytest.mark.parametrize("criterion", RATES)
def test_a_weight_counts_as_repeats(criterion):
    counts = np.random.default_rng(0).integers(3, size=len(Y))
    rows = np.repeat(np.arange(len(Y)), counts)
    weighted, repeated = (
        fit(sample_weight=counts, criterion=criterion),
        fit(X[rows], Y[rows], GROUPS[rows], criterion=criterion),
    )
    assert_allclose(chances(weighted), chances(repeated), atol=1e-6)
    expected = repeated.report(X[rows], Y[rows], sensitive_features=GROUPS[rows])
    assert str(weighted.report(X, Y, sensitive_features=GROUPS, sample_weight=counts)) == str(expected)


@pytest.mark.parametrize("n_levels", [20, 220, 3100])
def test_sparse_and_dense_features_give_one_model(n_levels):
    levels = np.random.default_rng(0).integers(n_levels, size=len(Y))
    wide = sparse.hstack([sparse.csr_array(X), sparse.eye_array(n_levels, format="csr")[levels]]).tocsr()
    dense, thin = fit(wide.toarray(), criterion="equalized_odds"), fit(wide.tocsc(), criterion="equalized_odds")
    assert_allclose(chances(thin, wide), chances(dense, wide.toarray()), atol=1e-4)


def test_groups_are_any_labels_in_any_number_of_columns():
    frame = pd.DataFrame({"sex": np.where(GROUPS, "m", "f"), "age": pd.cut(X[:, 2], [-9, 0, 9])})
    model = fit(groups=frame)
    assert model.groups_ == [("f", "(-9, 0]"), ("f", "(0, 9]"), ("m", "(-9, 0]"), ("m", "(0, 9]")]
    codes = 2 * GROUPS + (X[:, 2] > 0)
    expected = chances(fit(groups=codes), groups=codes)
    for form in (frame, frame[["age", "sex"]], frame.to_numpy(), frame.to_numpy().tolist(), frame.to_dict("list")):
        assert_allclose(chances(model, groups=form), expected)
    for labels in (GROUPS == 1, GROUPS[:, None], pd.Categorical(GROUPS), [["a", 1][group] for group in GROUPS]):
        assert_allclose(chances(fit(groups=labels), groups=labels), chances(fit()), atol=1e-9)


def test_equal_opportunity_follows_the_positive_label():
    labels = np.where(Y, "hired", "refused")
    model, plain = fit(y=labels, criterion="equal_opportunity", pos_label="hired"), fit(criterion="equal_opportunity")
    assert_allclose(1 - chances(model), chances(plain), atol=1e-9)
    assert_allclose(model.flips_[:, ::-1], plain.flips_)
    assert str(model.report(X, labels, sensitive_features=GROUPS)) == str(plain.report(X, Y, sensitive_features=GROUPS))
    assert (
        np.abs(chances(model) - chances(fit(y=labels, criterion="equal_opportunity", pos_label="refused"))).max() > 0.05
    )


def test_only_equal_opportunity_asks_for_a_positive_class_that_is_in_doubt():
    labels = np.where(X[:, 0] > 1, "fraud", "legit")
    with pytest.raises(ValueError, match="pass pos_label='fraud' or pos_label='legit'"):
        fit(y=labels, criterion="equal_opportunity")
    assert fit(y=labels).classes_.tolist() == ["fraud", "legit"]


def best_accuracy_at_parity(X, y, groups):
    """Every group's best rows by their true probability, at the best common rate."""
    ranks = pd.Series(2 * X[:, 0] - X[:, 1]).groupby(groups).rank(method="first", pct=True)
    return max(np.mean((ranks > share) == y) for share in np.linspace(0, 1, 41))


def violation_of(model, X, y, groups):
    return (differences(model.criterion, y, groups) @ model.predict(X, sensitive_features=groups)).max()


@pytest.mark.parametrize("tolerance", [0, 0.08])
@pytest.mark.parametrize("criterion", RATES)
def test_decisions_meet_the_criterion_on_new_rows_and_stay_useful(criterion, tolerance):
    new, model = (
        grouped_data(60_000, 3, seed=1),
        fit(*grouped_data(20_000, 3), criterion=criterion, tolerance=tolerance),
    )
    assert violation_of(model, *new) == pytest.approx(tolerance, abs=0.025)
    # The fair weights lean away from the feature that tells the groups apart, which costs about 0.01.
    assert model.score(*new[:2], sensitive_features=new[2]) > best_accuracy_at_parity(*new) - 0.015


@pytest.mark.parametrize("n_copies", [1, 6])
def test_decisions_hold_on_new_rows_when_the_model_overfits_one_group(n_copies):
    def wide(n_samples, seed):
        X, y, groups = grouped_data(n_samples, seed=seed)
        return (
            np.hstack([X, np.random.default_rng(seed + 9).normal(size=(n_samples, 120)) * groups[:, None]]),
            y,
            groups,
        )

    new, rows = wide(10_000, 99), np.arange(1000).repeat(n_copies)
    models = [fit(*(part[rows] for part in wide(1000, s)), criterion="equal_opportunity") for s in range(3)]
    assert (
        np.mean([violation_of(model, *new) for model in models]) < 0.07
    )  # 0.2 or more if set on the model's own scores


@pytest.mark.parametrize("aggregated", [False, True])
@pytest.mark.parametrize("criterion", RATES)
def test_decisions_meet_the_criterion_on_a_table_of_few_distinct_rows(criterion, aggregated):
    X, y, groups = grouped_data(20_000)
    X = X[:, :2].round().clip(-2, 2)
    table, counts = np.unique(np.column_stack([X, y, groups]), axis=0, return_counts=True)
    training = (table[:, :2], *table[:, 2:].T.astype(int), counts) if aggregated else (X, y, groups)
    model = fit(*training, criterion=criterion)
    assert violation_of(model, X, y, groups) < 0.01
    assert model.score(X, y, sensitive_features=groups) > best_accuracy_at_parity(X, y, groups) - 0.02


def test_rows_too_few_to_be_shared_out_get_one_answer_and_a_warning():
    X = (np.arange(1000) % 10 < np.where(np.arange(1000) < 500, 3, 6))[:, None] * 1.0
    groups = np.arange(1000) // 500
    with pytest.warns(UserWarning, match="few distinct rows.*raise tolerance"):
        model = fit(X, X[:, 0] > 0, groups)
    assert np.ptp(model.predict(X, sensitive_features=groups) * 1) == 0


def test_a_row_s_lot_is_its_own_in_any_batch_form_or_copy_of_the_model(tmp_path):
    model = fit(groups=np.column_stack([GROUPS, GROUPS]), criterion="equalized_odds")
    new, _, groups = grouped_data(5000, seed=1)
    new[::2, 2], pairs = 0, np.column_stack([groups, groups])
    expected, rows = model.predict(new, sensitive_features=pairs), np.arange(4999, 0, -3)
    ranked = [expected[groups == g][np.argsort(new[groups == g] @ model.coef_[0])] for g in (0, 1)]
    assert any((np.diff(own) < 0).any() for own in ranked)  # so some rows are drawn
    save(model, tmp_path / "m")
    for twin in (model, load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        for form in (new, sparse.csr_array(new), new * (1 + 1e-15)):
            assert_array_equal(twin.predict(form[rows], sensitive_features=pairs[rows]), expected[rows])


def test_the_hash_that_stored_models_draw_by_is_splitmix_s():
    # The first output of SplitMix64 from the seed 0, as its authors' code gives it.
    assert row_hashes(np.zeros((1, 3)))[0] == 0xE220A8397B1DCDAF
    assert kstest(row_hashes(np.indices((20, 20, 20)).reshape(3, -1).T * 1.0) / 2.0**64, "uniform").pvalue > 0.01


def test_sampled_decisions_follow_the_probabilities():
    model, many = fit(), np.tile(np.arange(len(Y)), 100)
    first, again, other = (
        model.sample_decisions(X[many], sensitive_features=GROUPS[many], random_state=s) for s in (0, 0, 1)
    )
    assert_array_equal(first, again)
    assert (first != other).any()
    assert_allclose(first.reshape(100, -1).mean(axis=0), chances(model), atol=0.2)
    assert (differences("demographic_parity", Y[many], GROUPS[many]) @ first).max() < 0.012


@pytest.mark.parametrize("criterion", RATES)
def test_the_report_agrees_with_confusion_matrices(criterion):
    X, y, groups = grouped_data(n_groups=3)
    model = fit(X, y, groups, criterion=criterion, tolerance=0.05)
    report, predicted = model.report(X, y, sensitive_features=groups), model.predict(X, sensitive_features=groups)
    for outcome, found in ((report.probabilities, chances(model, X, groups)), (report.decisions, predicted)):
        assert outcome.error == pytest.approx(np.abs(found - y).mean())
        assert outcome.violation == pytest.approx((differences(criterion, y, groups) @ found).max())
    assert report.decisions.error == pytest.approx(1 - model.score(X, y, sensitive_features=groups))
    tn, fp, fn, tp = confusion_matrix(y[groups == 2], predicted[groups == 2]).ravel()
    assert_allclose(report.decisions.rates.loc[2], [150, (tp + fp) / 150, tp / (tp + fn), fp / (fp + tn)])
    assert np.isnan(model.report(X[:1], y[:1], sensitive_features=groups[:1]).decisions.violation)


def test_groups_are_routed_through_a_pipeline_and_a_search():
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), FairClassifier())
        search = GridSearchCV(pipeline, {"fairclassifier__tolerance": [0, 1]}, cv=2, error_score="raise")
        search.fit(X, Y, sensitive_features=GROUPS)
        assert search.best_params_ == {"fairclassifier__tolerance": 1}
        found = chances(pipeline.fit(X, Y, sensitive_features=GROUPS))
        decided = pipeline.predict(X, sensitive_features=GROUPS)
    assert decided[GROUPS == 0].mean() == pytest.approx(decided[GROUPS == 1].mean(), abs=0.005)
    assert found[GROUPS == 0].mean() == pytest.approx(found[GROUPS == 1].mean())


def test_an_early_stop_warns_but_is_still_fair(capsys):
    with pytest.warns(ConvergenceWarning, match="raise max_iter"):
        model = fit(max_iter=1, verbose=1)
    assert model.objective_ * (1 - model.dual_gap_) <= fit().objective_ < model.objective_
    assert model.report(X, Y, sensitive_features=GROUPS).probabilities.violation < 1e-6
    assert "duality gap" in capsys.readouterr().err


NAMES = np.array(["east", "west"])[GROUPS]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": None}, "sensitive_features is missing"),
        ({"groups": "sex"}, "sensitive_features is 'sex'"),
        ({"groups": GROUPS[1:]}, r"shape \(599, 1\).* 600 rows"),
        ({"groups": np.where(np.arange(600) == 7, np.nan, GROUPS)}, "NaN value in row 7"),
        ({"groups": X[:, 0]}, "600 groups.* continuous"),
        ({"groups": ["east"] * 600}, "one group only, 'east'"),
        ({"groups": pd.Categorical(NAMES, ["east", "north", "west"])}, "group 'north' is empty"),
        ({"groups": NAMES, "sample_weight": GROUPS}, "group 'east' is empty"),
        ({"groups": NAMES, "y": Y * GROUPS, "criterion": "equal_opportunity"}, "group 'east' has no positive"),
        ({"groups": NAMES, "y": Y | GROUPS, "criterion": "equalized_odds"}, "group 'west' has no negative"),
        ({"y": Y + GROUPS}, "Only binary"),
        ({"y": 0 * Y}, "one class only"),
        ({"criterion": "equalised_odds"}, "Did you mean 'equalized_odds'"),
        ({"tolerance": -0.1}, "tolerance is -0.1"),
        ({"pos_label": 2}, "pos_label is 2"),
        ({"X": X * 1e200}, "too large"),
    ],
)
def test_bad_training_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(**options)


def test_a_group_unseen_in_training_is_named():
    model = fit(groups=NAMES)
    with pytest.raises(ValueError, match="group 'north', in row 1, was not seen"):
        model.predict(X[:2], sensitive_features=["east", "north"])
    with pytest.raises(ValueError, match=r"2 column\(s\), but the model was fitted with 1"):
        model.predict(X[:1], sensitive_features=[["east", 1]])
    with pytest.raises(ValueError, match="label 2 is missing from the model's classes"):
        model.report(X[:1], [2], sensitive_features=["east"])


def test_six_races_on_compas_reach_parity_from_unscaled_features():
    frame = pd.read_csv(shared("fairness/compas.csv.gz"))
    features = pd.get_dummies(frame.drop(columns=["target", "c_charge_desc"]))
    report = fit(features, frame["target"], frame["race"]).report(
        features, frame["target"], sensitive_features=frame["race"]
    )
    assert len(report.probabilities.rates) == 6
    assert report.probabilities.violation < 1e-6
    assert report.decisions.error < 0.35
