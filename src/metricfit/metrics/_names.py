"""The metrics of the binary confusion matrix that have a name."""

import re
from functools import partial

from metricfit._checks import Floats
from metricfit.metrics._counts import COUNT_NAMES, CountFunction, Counts


def f_beta(c: Counts, beta: float) -> Floats:
    return (1 + beta * beta) * c.tp / (beta * beta * c.ap + c.pp)


def _determinant(c: Counts) -> Floats:
    return c.tp * c.tn - c.fp * c.fn


def _mcc(c: Counts) -> Floats:
    # With one class true and only the other predicted there is no single limit; scikit-learn gives 0.
    value = _determinant(c) / (c.ap * c.an * c.pp * c.pn) ** 0.5
    return c.unless(lambda c: (c.ap + c.pn == 0) | (c.an + c.pp == 0), 0.0, value)


def _balanced_accuracy(c: Counts) -> Floats:
    # As in scikit-learn, a class with no rows is left out of the mean.
    return c.unless(lambda c: (c.ap == 0) | (c.an == 0), (c.tp + c.tn) / c.all, (c.tp / c.ap + c.tn / c.an) / 2)


def _likelihood_ratio(c: Counts, of_positives: Floats, of_negatives: Floats) -> Floats:
    # Where it is undefined, scikit-learn's scorers give 1: the answer tells nothing.
    return c.unless(lambda c: (of_negatives == 0) | (c.ap == 0), 1.0, of_positives * c.an / (of_negatives * c.ap))


# The functions use arithmetic and the methods of Counts alone, so that `_slopes` can differentiate them on any device.
NAMED: dict[str, tuple[CountFunction, str]] = {
    "accuracy": (lambda c: (c.tp + c.tn) / c.all, "(tp + tn) / all"),
    "precision": (lambda c: c.tp / c.pp, "tp / pp"),
    "recall": (lambda c: c.tp / c.ap, "tp / ap"),
    "specificity": (lambda c: c.tn / c.an, "tn / an"),
    "npv": (lambda c: c.tn / c.pn, "tn / pn"),
    "fpr": (lambda c: c.fp / c.an, "fp / an; lower is better"),
    "fnr": (lambda c: c.fn / c.ap, "fn / ap; lower is better"),
    "lift": (lambda c: c.tp * c.all / (c.pp * c.ap), "precision / (ap / all)"),
    "balanced_accuracy": (_balanced_accuracy, "the mean recall of the classes"),
    "gpr": (lambda c: c.tp / (c.ap * c.pp) ** 0.5, "sqrt(precision * recall)"),
    "informedness": (lambda c: c.tp / c.ap - c.fp / c.an, "recall + specificity - 1"),
    "markedness": (lambda c: c.tp / c.pp - c.fn / c.pn, "tp/pp + tn/pn - 1"),
    "mcc": (_mcc, "Matthews correlation coefficient"),
    "kappa": (lambda c: 2 * _determinant(c) / (c.pp * c.an + c.ap * c.pn), "Cohen's kappa"),
    "jaccard": (lambda c: c.tp / (c.ap + c.fp), "tp / (tp + fp + fn)"),
    "gmean": (lambda c: (c.tp * c.tn / (c.ap * c.an)) ** 0.5, "the geometric mean recall of the classes"),
    "positive_likelihood_ratio": (lambda c: _likelihood_ratio(c, c.tp, c.fp), "recall / fpr"),
    "neg_negative_likelihood_ratio": (lambda c: -_likelihood_ratio(c, c.fn, c.tn), "-fnr / specificity"),
}
ALIASES = {
    "dice": "f1",
    "iou": "jaccard",
    "sensitivity": "recall",
    "tpr": "recall",
    "tnr": "specificity",
    "ppv": "precision",
    "matthews_corrcoef": "mcc",
}
ERROR_RATES = ("fpr", "fnr")
_F_BETA = re.compile(r"f([0-9]+(?:\.[0-9]+)?)")


def canonical(name: str) -> str | None:
    """Return the one spelling of a lower-case name that metrics are compared by, or None if it is unknown."""
    name = ALIASES.get(name, name)
    if match := _F_BETA.fullmatch(name):
        return f"f{float(match[1])!r}"
    return name if name in NAMED or name in COUNT_NAMES else None


def _many_class_mcc(c: Counts) -> Floats:
    variances = (c.pp * c.pn).sum(axis=0) * (c.ap * c.an).sum(axis=0)
    return c.unless(lambda c: variances == 0, 0.0, _determinant(c).sum(axis=0) / variances**0.5)


def _recalls(c: Counts) -> Floats:
    return c.value_of(NAMED["recall"][0])


# The names that also judge more than two classes, as functions of each class's counts along the first axis.
MANY_CLASSES: dict[str, CountFunction] = {
    "accuracy": lambda c: c.tp.sum(axis=0) / c.ap.sum(axis=0),
    "balanced_accuracy": lambda c: (_recalls(c) * c.present).sum(axis=0) / c.present.sum(axis=0),
    "gmean": lambda c: (_recalls(c) ** (c.present / c.present.sum(axis=0))).prod(axis=0),
    "kappa": lambda c: _determinant(c).sum(axis=0) / (c.ap * c.pn).sum(axis=0),
    "mcc": _many_class_mcc,
}
AVERAGES = ("macro", "micro", "weighted", "samples")


def split_average(name: str) -> tuple[str | None, str]:
    """Part a name such as ``macro_f1`` or ``f1_macro`` into its kind of average, if it has one, and the rest."""
    if name == "miou":
        return "macro", "iou"
    for kind in AVERAGES:
        if (rest := name.removeprefix(f"{kind}_")) != name or (rest := name.removesuffix(f"_{kind}")) != name:
            return kind, rest
    return None, name


def function_of(name: str) -> CountFunction:
    """Return the function behind a canonical name."""
    if name in COUNT_NAMES:
        return lambda counts: getattr(counts, name)
    return NAMED[name][0] if name in NAMED else partial(f_beta, beta=float(name[1:]))
