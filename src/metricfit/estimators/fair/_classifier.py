"""``FairClassifier``."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from metricfit._caller import in_terms
from metricfit._checks import (
    Array,
    Floats,
    Ints,
    Matrix,
    check_aligned,
    check_choice,
    check_flag,
    check_number,
    check_weights,
    listing,
    plain,
)
from metricfit._warnings import warn
from metricfit.decisions._parity import fair_rule
from metricfit.estimators._convergence import record_convergence, solver_settings, solving, warn_if_short
from metricfit.estimators._pieces import by_pieces
from metricfit.estimators._stored import Stored
from metricfit.estimators.fair._new_rows import scores_as_if_new
from metricfit.estimators.fair._report import FairnessReport, outcome
from metricfit.games.fair._game import CRITERIA, FairGame, fair_probabilities
from metricfit.learning._training import check_not_continuous, code_labels, refuse_dask
from metricfit.metrics._groups import as_columns, check_categories, column_names, find_groups, locate_groups
from metricfit.metrics._labels import as_labels, factorize, locate, positive_sign, settled_positive
from metricfit.model._fair_rule import Steps, decide_fairly
from metricfit.solvers.fair._fit import fit_fair
from metricfit.solvers.fair._flips import fewest_flips, flipped
from metricfit.solvers.spaces._design import Design
from metricfit.storage._records import Record, check_arrays

_MAX_GROUPS = 1000
# The user hears of it if recurring rows raise the error by this much.
_NOTABLE_ERROR = 0.02


class FairClassifier(ClassifierMixin, Stored):
    """A linear two-class model whose probabilities and decisions treat groups alike.

    It minimises ``0.5 * ||w||^2 + C * sum of losses``, where the loss is log loss against an adversary, under the
    criterion. The probabilities are a logistic curve, with a cap for some groups and a floor for others. Fitting and
    predicting both need each row's group.

    ``predict`` does not round them, which would break the criterion. It has a threshold for each group, set on held-out
    scores if the model can overfit. Under equalized odds it decides some rows by a lot that it derives from the row, so
    a row always gets the same answer. On new rows both meet the criterion up to sampling noise; ``report`` measures it.

    Parameters
    ----------
    criterion : {"demographic_parity", "equal_opportunity", "equalized_odds"}, default="demographic_parity"
        What the groups share: their rate of positives, of true positives, or of both true and false positives.
    C : float, default=1.0
        The weight of the loss against the penalty.
    tolerance : float, default=0.0
        By how much two groups' rates may differ. From 1 on, the model is logistic regression.
    repair : bool, default=True
        The published probabilities meet equal opportunity and equalized odds only roughly, because those depend
        on the unknown label. If True, the fewest flips that close the rest of the gap are added to them.
    fit_intercept : bool, default=True
        The intercept is a penalised constant feature.
    pos_label : label, optional
        The positive class. A usual pair of labels, such as no and yes, settles it. Only equal opportunity depends on
        it, and asks for it where either class could be meant.
    tol : float, default=1e-6
        The duality gap to reach, relative to the objective.
    max_iter : int, default=1000
        The most Newton steps.
    verbose : int, default=0
        If positive, show a progress bar on standard error.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
    groups_ : list
        The groups of training, sorted. With several sensitive columns, each is a tuple.
    coef_ : ndarray of shape (1, n_features)
    intercept_ : ndarray of shape (1,)
        With ``coef_``, the log-odds of ``classes_[1]`` before any cap or floor.
    multipliers_ : ndarray of shape (n_groups, 2)
        For each group and each true class, c. Above 1 it caps the probability of ``classes_[1]`` at ``1 / c``, and
        below -1 it floors it at ``1 + 1 / c``.
    flips_ : ndarray of shape (n_groups, 2)
        For each group, the share of each class's probability that ``repair`` moves to the other class.
    objective_ : float
        The value reached of what is minimised.
    dual_gap_ : float
        A proven bound on how far ``objective_`` is above its minimum, as a share of ``objective_``.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Set only if ``X`` has text column names.

    Examples
    --------
    >>> X, y, sex = [[0.0], [1.0], [3.0], [2.0], [4.0], [5.0]], [0, 0, 1, 0, 1, 1], list("fffmmm")
    >>> model = FairClassifier().fit(X, y, sensitive_features=sex)
    >>> round(model.report(X, y, sensitive_features=sex).probabilities.violation, 6)
    0.0

    References
    ----------
    Rezaei, Fathony, Memarrast and Ziebart, `"Fairness for Robust Log Loss Classification"
    <https://arxiv.org/abs/1903.03910>`__ (AAAI 2020).

    Hardt, Price and Srebro, `"Equality of Opportunity in Supervised Learning" <https://arxiv.org/abs/1610.02413>`__
    (NeurIPS 2016).
    """

    __module__ = "metricfit"

    classes_: Array
    groups_: list[Any]
    coef_: Floats
    intercept_: Floats
    multipliers_: Floats
    flips_: Floats
    objective_: float
    dual_gap_: float
    n_iter_: int
    _criterion: str
    _positive: int
    _sensitive_names: list[str] | None
    # Without a rule, `predict` rounds the probabilities.
    _rule: list[Steps] | None

    # The model cannot work without groups, so routers pass them on unasked.
    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    __metadata_request__predict: ClassVar = {"sensitive_features": True}
    __metadata_request__predict_proba: ClassVar = {"sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True}

    def __init__(
        self,
        criterion: str = "demographic_parity",
        *,
        C: float = 1.0,
        tolerance: float = 0.0,
        repair: bool = True,
        fit_intercept: bool = True,
        pos_label: Any = None,
        tol: float = 1e-6,
        max_iter: int = 1000,
        verbose: int = 0,
    ) -> None:
        self.criterion = criterion
        self.C = C
        self.tolerance = tolerance
        self.repair = repair
        self.fit_intercept = fit_intercept
        self.pos_label = pos_label
        self.tol = tol
        self.max_iter = max_iter
        self.verbose = verbose

    def _check_parameters(self) -> None:
        check_choice(self.criterion, "criterion", tuple(CRITERIA))
        check_number(self.tolerance, "tolerance", zero=True, infinite=True)
        solver_settings(self)
        check_flag(self.repair, "repair")
        check_flag(self.fit_intercept, "fit_intercept")

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, sensitive_features: Any = None
    ) -> Self:
        """Fit the model under its criterion.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The true labels, of two classes.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            One or more columns of any labels. Each combination that occurs is a group. It is not added to ``X``.

        Returns
        -------
        self
            The fitted model.
        """
        self._check_parameters()
        self._forget()
        refuse_dask(X, "FairClassifier")
        check_aligned(X, y=y, sample_weight=sample_weight, sensitive_features=sensitive_features)
        features, y = validate_data(self, X, y, accept_sparse="csr", dtype=np.float64)
        labels = as_labels(y, "y")
        weight = np.ones(len(labels)) if sample_weight is None else check_weights(sample_weight, len(labels))
        columns = as_columns(sensitive_features, len(labels))
        check_categories(columns)
        codes, groups = find_groups(columns)
        if not weight.all():
            used = np.flatnonzero(weight)
            features, labels, weight, codes = features[used], labels[used], weight[used], codes[used]
        check_not_continuous(labels)
        classes, label_codes = code_labels(labels, pos_label=self.pos_label)
        if len(classes) > 2:
            raise ValueError(f"Only binary classification is supported, but y holds {listing(classes)}; merge classes.")
        pos_label = self.pos_label
        if pos_label is None:
            pos_label = settled_positive(
                classes.tolist(), np.bincount(label_codes), self.criterion != "equal_opportunity"
            )
        sign = positive_sign(pos_label, classes)
        positive = label_codes == int(sign > 0)
        self._check_groups(codes, groups, positive, classes[::sign])

        game = FairGame(self.criterion, float(self.tolerance), positive, codes, len(groups), weight)
        design = Design(features, bool(self.fit_intercept))
        with solving(self) as settings:
            fit, multipliers = fit_fair(game, design, settings)
        self._rule = self._fit_rule(design.scores(fit.weights)[:, 0], game, design) if self.tolerance < 1 else None
        self.coef_ = sign * fit.weights[:, : features.shape[1]]
        self.intercept_ = sign * fit.weights[:, -1] if self.fit_intercept else np.zeros(1)
        self.multipliers_ = sign * game.by_label(multipliers)[:, ::sign]
        self.flips_ = np.zeros((len(groups), 2))
        if self.repair:
            proba = self._probabilities(features, codes)
            self.flips_ = fewest_flips(game, proba if sign > 0 else 1 - proba, codes)[:, ::sign]
        self.classes_ = classes
        self.groups_ = groups
        self._criterion = self.criterion
        self._positive = int(sign > 0)
        self._sensitive_names = column_names(columns)
        record_convergence(self, fit)
        warn_if_short(self)
        return self

    def _fit_rule(self, scores: Floats, game: FairGame, design: Design) -> list[Steps]:
        scores, recurs = scores_as_if_new(scores, game, design, solver_settings(self))
        rule = fair_rule(scores, game.positive, game.sample_weight, game.groups, recurs, game.rates, game.tolerance)
        if rule.added_error > _NOTABLE_ERROR:
            remedy = in_terms(python="raise tolerance", command="raise --tolerance")
            warn(
                f"The table has few distinct rows, and equal rows get equal decisions. Meeting {self.criterion} with "
                f"those raises the error by {rule.added_error:.2f}; add features, or {remedy}."
            )
        return rule.steps

    def _check_groups(self, codes: Ints, groups: list[Any], positive: Array, classes: Array) -> None:
        if len(groups) > min(_MAX_GROUPS, max(20, len(codes) // 2)):
            raise ValueError(
                f"sensitive_features makes {len(groups)} groups of {len(codes)} rows; merge them into at most "
                f"{_MAX_GROUPS} with several rows each. A continuous value needs cutting into ranges."
            )
        if len(groups) < 2:
            raise ValueError(f"sensitive_features holds one group only, {groups[0]!r}; fairness compares two or more.")
        counts = np.bincount(2 * codes + positive, minlength=2 * len(groups)).reshape(-1, 2)
        for group, count in zip(groups, counts, strict=True):
            if not count.any():
                raise ValueError(f"The group {group!r} is empty: all its rows have weight 0. Leave those rows out.")
            absent = [labels[0] for labels in CRITERIA[self.criterion] if not count[list(labels)].any()]
            if absent:
                raise ValueError(
                    f"The group {group!r} has no {'positive' if absent[0] else 'negative'} rows (of the class "
                    f"{plain(classes[absent[0]])!r}), which {self.criterion} needs; merge it with another group, or "
                    "use demographic_parity."
                )

    def _rows(self, X: ArrayLike, sensitive_features: Any) -> tuple[Matrix, Ints]:
        """Return the features, and each row's group."""
        check_is_fitted(self)
        check_aligned(X, sensitive_features=sensitive_features)
        features = validate_data(self, X, accept_sparse="csr", dtype=np.float64, reset=False)
        columns = as_columns(sensitive_features, features.shape[0])
        return features, locate_groups(columns, self.groups_, self._sensitive_names)

    def _of_rows(self, answer: Callable[[Matrix, Ints], Array], X: ArrayLike, sensitive_features: Any) -> Array:
        return by_pieces(
            lambda rows, **groups: answer(*self._rows(rows, **groups)), X, sensitive_features=sensitive_features
        )

    def _decisions(self, features: Matrix, codes: Ints) -> Ints:
        if self._rule is None:
            return (self._probabilities(features, codes) > 0.5).astype(np.intp)
        scores = (2 * self._positive - 1) * (features @ self.coef_[0] + self.intercept_)
        return np.where(decide_fairly(self._rule, scores, codes, features), self._positive, 1 - self._positive)

    def _probabilities(self, features: Matrix, codes: Ints) -> Floats:
        """Return each row's probability of ``classes_[1]``."""
        proba = fair_probabilities(features @ self.coef_[0] + self.intercept_, self.multipliers_[codes])
        return flipped(proba, self.flips_[codes])

    def predict_proba(self, X: ArrayLike, *, sensitive_features: Any = None) -> Floats:
        """Return the fair probabilities.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group, in the form that ``fit`` took.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The columns are in the order of ``classes_``.
        """
        proba = self._of_rows(self._probabilities, X, sensitive_features)
        return np.column_stack([1 - proba, proba])

    def predict(self, X: ArrayLike, *, sensitive_features: Any = None) -> Array:
        """Return decisions that meet the criterion. Each depends on its own row alone.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group, in the form that ``fit`` took.

        Returns
        -------
        ndarray of shape (n_samples,)
            Each row's label.
        """
        decisions = self._of_rows(self._decisions, X, sensitive_features)
        return self.classes_[decisions]

    def sample_decisions(
        self, X: ArrayLike, *, sensitive_features: Any = None, random_state: int | np.random.RandomState | None = None
    ) -> Array:
        """Draw each row's class from its probabilities, which makes the decisions as fair as those, on average.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group, in the form that ``fit`` took.
        random_state : int, RandomState or None, default=None
            The same whole number gives the same decisions for the same rows in the same order.

        Returns
        -------
        ndarray of shape (n_samples,)
            Each row's label.
        """
        proba = self._probabilities(*self._rows(X, sensitive_features))
        return self.classes_[(check_random_state(random_state).random_sample(len(proba)) < proba).astype(np.intp)]

    def score(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, sensitive_features: Any = None
    ) -> float:
        """Return the accuracy of ``predict``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group, in the form that ``fit`` took.

        Returns
        -------
        float
            The weighted share of rows that get the right label.
        """
        check_aligned(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X, sensitive_features=sensitive_features)
        return float(accuracy_score(y, predicted, sample_weight=sample_weight))

    def report(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, *, sensitive_features: Any = None
    ) -> FairnessReport:
        """Return the error, the violation and each group's rates, for the probabilities and for ``predict``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), optional
            A weight counts as that many rows.
        sensitive_features : array-like of shape (n_samples,) or (n_samples, n_columns)
            Each row's group, in the form that ``fit`` took.

        Returns
        -------
        FairnessReport
            It prints as two tables. Its ``probabilities`` and its ``decisions`` each have the ``error``, a DataFrame of
            each group's ``rates``, and the ``violation``: the largest difference between two groups in a rate that the
            criterion constrains.
        """
        check_aligned(X, y=y, sample_weight=sample_weight)
        features, codes = self._rows(X, sensitive_features)
        proba = self._probabilities(features, codes)
        label_codes, labels = factorize(as_labels(y, "y"))
        if len(label_codes) != len(proba):
            raise ValueError(f"X has {len(proba)} rows, but y has {len(label_codes)}; pass one label for each row.")
        positive = locate(labels, self.classes_.tolist(), "the model's classes")[label_codes] == self._positive
        weight = np.ones(len(codes)) if sample_weight is None else check_weights(sample_weight, len(codes))
        probabilities, decisions = (
            outcome(self._criterion, decided if self._positive else 1 - decided, positive, codes, self.groups_, weight)
            for decided in (proba, self._decisions(features, codes).astype(np.float64))
        )
        return FairnessReport(
            criterion=self._criterion, probabilities=probabilities, decisions=decisions, is_rounded=self._rule is None
        )

    def _restore_fitted(self, record: Record) -> Self:
        super()._restore_fitted(record)
        if "groups_" in record:
            self.groups_ = [tuple(group) if isinstance(group, list) else group for group in self.groups_]
        return self

    def _check_restored(self) -> None:
        super()._check_restored()
        n_groups = len(self.groups_)
        widths = {len(group) if isinstance(group, tuple) else 1 for group in self.groups_}
        if self._sensitive_names is not None:
            widths.add(len(self._sensitive_names))
        has_groups = len(widths) == 1 and n_groups > 1 and (self._rule is None or len(self._rule) == n_groups)
        has_classes = self.classes_.shape == (2,) and self._positive in (0, 1)
        check_arrays(
            (self.coef_, (1, self.n_features_in_)),
            (self.intercept_, (1,)),
            (self.multipliers_, (len(set(self.groups_)), 2)),
            (self.flips_, (n_groups, 2)),
            sound=has_groups and has_classes and self._criterion in CRITERIA,
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classes_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_class = False
        return tags
