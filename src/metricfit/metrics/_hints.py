"""What to say of an unknown name. A hint is only ever another spelling of the same metric."""

import difflib

from metricfit._caller import in_terms
from metricfit.metrics._names import ALIASES, AVERAGES, NAMED, canonical, split_average

# The metrics that are no function of counts, and so cannot be part of a formula.
STANDALONE = (
    "absolute",
    "squared",
    "mae",
    "mse",
    "rmse",
    "mape",
    "rmsle",
    "qwk",
    "roc_auc",
    "average_precision",
    "partial_auc",
    "log_loss",
    "neg_log_loss",
    "brier",
    "neg_brier_score",
)
_SYNONYMS = {
    "f": "f1",
    "fscore": "f1",
    "f_measure": "f1",
    "acc": "accuracy",
    "auc": "roc_auc",
    "auroc": "roc_auc",
    "auprc": "average_precision",
    "aucpr": "average_precision",
    "pr_auc": "average_precision",
    "cohen_kappa": "kappa",
    "cross_entropy": "log_loss",
    "brier_score_loss": "brier",
    "geometric_mean": "gmean",
    "matthews": "mcc",
    "mean_absolute_error": "mae",
    "mean_squared_error": "mse",
    "root_mean_squared_error": "rmse",
    "mean_absolute_percentage_error": "mape",
    "root_mean_squared_log_error": "rmsle",
    "mean_iou": "miou",
    "quadratic_weighted_kappa": "qwk",
    "youden": "informedness",
}
_WORDS = (*NAMED, *ALIASES, *STANDALONE, *AVERAGES, "tversky", "worst")


def respelling(name: str) -> str | None:
    """Return the known name that this one is a synonym or a slip of."""
    name = name.removesuffix("_score")
    if name in _SYNONYMS:
        return _SYNONYMS[name]
    kind, rest = split_average(name)
    if kind is not None:
        inner = respelling(rest)
        return f"{kind}_{inner}" if inner and canonical(inner) else None
    if name in _WORDS or canonical(name):
        return name
    if name[-1:] in "0123456789k":  # recall5 and precisionk are metrics of the top rows
        return None
    # Short names differ by one letter (fpr, fnr, fdr), and an added word makes another metric (r_squared).
    alike = [word for word in _WORDS if len(word) >= 5 and word[0] == name[:1] and abs(len(word) - len(name)) <= 1]
    return next(iter(difflib.get_close_matches(name, alike, n=1, cutoff=0.82)), None)


def explain_unknown(name: str) -> str:
    if name == "partial_auc":
        return "partial_auc stands alone, with the false-positive rate to stop at, as in 'partial_auc@0.05'."
    if name == "pinball":
        return "pinball stands alone, with the quantile to forecast, as in 'pinball@0.9'."
    if name in ("outcome", "action", "max", "min", "abs"):
        remedy = in_terms(python="DecisionCost", command="--cost")
        return f"unknown name {name!r}. It belongs in the cost of a numeric outcome; give such a formula to {remedy}."
    if name in STANDALONE:
        return f"{name!r} is not a function of one binary confusion matrix, so it can only stand alone."
    near = respelling(name)
    hint = f" Did you mean {near!r}?" if near and near != name else ""
    return f"unknown name {name!r}.{hint} `metricfit metrics` lists the names."
