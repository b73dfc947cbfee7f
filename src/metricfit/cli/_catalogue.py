"""``metricfit metrics``."""

from metricfit.cli._terminal import print_tables, print_text
from metricfit.metrics._names import NAMED
from metricfit.report._results import Table

_GUIDE = """
Formulas use these names, the counts tp fp fn tn, ap an (actual positives and negatives),
pp pn (predicted) and all, numbers, + - * / ^ and sqrt. Greater must be better:
  --metric "0.3*kappa + 0.7*mcc"
  --metric "-(5*fn + fp) / all"

Constraints follow 'given':
  --metric "precision given recall >= 0.8 and specificity >= 0.5"

gap(FORMULA) is the largest difference between two groups of --sensitive, and worst(FORMULA) the worst group's:
  --metric "f2 given gap(pp/all) <= 0.02"

For a table of costs, with true classes down and actions across, use --costs FILE, or --gains FILE for profits."""


def run_metrics() -> None:
    rows = [
        ["accuracy", "any", "the share of rows predicted right"],
        ["absolute", "numbers", "mean absolute error between levels"],
        ["squared", "numbers", "mean squared error between levels"],
        ["f1, f2, f0.5, ...", "two", "F-beta; a larger beta favours recall"],
        *([name, "two", meaning] for name, (_, meaning) in NAMED.items() if name != "accuracy"),
        ["macro_f1, macro_mcc, ...", "any", "the mean of a two-class metric, each class against the rest"],
        ["qwk", "levels", "Cohen's kappa with quadratic weights"],
        ["roc_auc", "two", "the area under the ROC curve"],
        ["precision@50, recall@5%", "two", "among the rows that score highest"],
    ]
    print_tables([Table(["metric", "classes", "meaning"], rows)], numbers=False)
    print_text(_GUIDE)
