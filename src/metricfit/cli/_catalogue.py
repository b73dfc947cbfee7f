"""``metricfit metrics``."""

from metricfit.cli._terminal import print_tables, print_text
from metricfit.metrics._names import ALIASES, MANY_CLASSES, NAMED
from metricfit.report._results import TextTable

_GUIDE = """
Formulas use these names, the counts tp fp fn tn, ap an (actual positives and negatives),
pp pn (predicted) and all, numbers, + - * / ^ and sqrt. Greater must be better:
  --metric "0.3*kappa + 0.7*mcc"
  --metric "-(5*fn + fp) / all"

scikit-learn's scorer names, such as f1_macro, work too. Average a formula as in macro(tp/ap).

Constraints follow 'given':
  --metric "precision given recall >= 0.8 and specificity >= 0.5"

gap(FORMULA) is the largest difference between two groups of --sensitive, and worst(FORMULA) the worst group's:
  --metric "f2 given gap(pp/all) <= 0.02"

For a table of costs, with true classes down and actions across, use --costs FILE, or --gains FILE for profits.

For a target that is a number, --cost takes absolute, squared, rmse, mape, rmsle, pinball@0.9, or a formula of outcome,
action and columns, with max, min, abs, sqrt, exp, log and comparisons:
  --cost "9*max(outcome - action, 0) + price*max(action - outcome, 0)\""""


def _named(name: str, meaning: str) -> list[str]:
    spellings = [name, *(alias for alias, meant in ALIASES.items() if meant == name)]
    return [" or ".join(spellings), "any" if name in MANY_CLASSES else "two", meaning]


def run_metrics() -> None:
    rows = [
        ["accuracy", "any", "the share of rows predicted right"],
        ["absolute or mae", "numbers", "mean absolute error between levels"],
        ["squared or mse", "numbers", "mean squared error between levels"],
        ["f1 or dice, f2, f0.5, ...", "two", "F-beta; a larger beta favours recall"],
        ["tversky(0.3, 0.7)", "two", "tp / (tp + 0.3*fp + 0.7*fn)"],
        *(_named(name, meaning) for name, (_, meaning) in NAMED.items() if name != "accuracy"),
        ["macro_f1, macro_mcc, ...", "any", "the mean of a two-class metric, each class against the rest"],
        ["weighted_f1, ...", "any", "the same, weighted by the size of each class"],
        ["micro_f1, ...", "any", "a two-class metric of all classes' counts together"],
        ["miou", "any", "macro_jaccard"],
        ["qwk", "levels", "Cohen's kappa with quadratic weights"],
        ["roc_auc", "any", "the area under the ROC curve"],
        ["partial_auc@0.05", "two", "that area, up to a false-positive rate"],
        ["average_precision", "any", "the area under the precision-recall curve"],
        ["precision@50, recall@5%", "two", "among the rows that score highest"],
        ["log_loss, brier", "any", "errors of the probabilities; lower is better"],
        ["rmse, mape, rmsle", "none", "the usual errors of a number's forecast"],
        ["pinball@0.9", "none", "the cost of a number's forecast that its 0.9 quantile minimises"],
    ]
    print_tables([TextTable(["metric", "classes", "meaning"], rows)], numbers=False)
    print_text(_GUIDE)
