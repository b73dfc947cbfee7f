"""Ready-made metrics. The instances are initialised and have their special cases set."""

from functools import partial
from typing import Any, TypeVar

from metricfit.compat.ap_perf.expression import CM_Expression, sqrt
from metricfit.compat.ap_perf.metric import Confusion_Matrix, PerformanceMetric
from metricfit.metrics._formula import parse_metric

Kind = TypeVar("Kind", bound=PerformanceMetric)


def _value(formula: str, counts: Any) -> Any:
    """An expression holds the formula as text, which is what its pickle then holds."""
    return parse_metric(formula)[0](counts)


class _Counts(CM_Expression):
    """All the counts at once, as the operand of one of metricfit's formulas."""

    def __init__(self) -> None:
        pass

    def __call__(self, counts: Any) -> Any:
        return counts


class _Named(PerformanceMetric):
    """A metric that metricfit knows by name."""

    _formula: str

    def define(self, C: Confusion_Matrix) -> Any:
        return CM_Expression(partial(_value, self._formula), _Counts())


class Accuracy(_Named):
    _formula = "accuracy"


class Precision(_Named):
    _formula = "precision"


class Recall(_Named):
    _formula = "recall"


class Specificity(_Named):
    _formula = "specificity"


class F1Score(_Named):
    _formula = "f1"


class Informedness(_Named):
    _formula = "informedness"


class Kappa(_Named):
    _formula = "kappa"


class MCC(_Named):
    _formula = "mcc"


class GM_PrecRec(PerformanceMetric):
    def define(self, C: Confusion_Matrix) -> Any:
        return C.tp / sqrt(C.ap * C.pp)


class FBeta(PerformanceMetric):
    def __init__(self, beta: float) -> None:
        self.beta = beta

    def define(self, C: Confusion_Matrix) -> Any:
        return (1 + self.beta**2) * C.tp / (self.beta**2 * C.ap + C.pp)


class _Given(_Named):
    def __init__(self, th: float) -> None:
        self.th = th


class PrecisionGvRecall(_Given):
    _formula = "precision"

    def constraint(self, C: Confusion_Matrix) -> Any:
        return C.tp / C.ap >= self.th


class RecallGvPrecision(_Given):
    _formula = "recall"

    def constraint(self, C: Confusion_Matrix) -> Any:
        return C.tp / C.pp >= self.th


class PrecisionGvRecallSpecificity(_Named):
    _formula = "precision"

    def __init__(self, th1: float, th2: float) -> None:
        self.th1, self.th2 = th1, th2

    def constraint(self, C: Confusion_Matrix) -> Any:
        return [C.tp / C.ap >= self.th1, C.tn / C.an >= self.th2]


def _ready(metric: Kind, positive: bool = True, negative: bool = False) -> Kind:
    metric.initialize()
    metric.set_cs_special_case_positive(True)
    if positive:
        metric.enforce_special_case_positive()
    if negative:
        metric.enforce_special_case_negative()
    return metric


accuracy_metric = _ready(Accuracy(), positive=False)
prec = _ready(Precision())
rec = _ready(Recall())
spec = _ready(Specificity(), positive=False, negative=True)
f1_score = _ready(F1Score())
f2_score = _ready(FBeta(2))
fhalf_score = _ready(FBeta(0.5))
gpr = _ready(GM_PrecRec())
inform = _ready(Informedness(), negative=True)
kappa = _ready(Kappa(), negative=True)
mcc = _ready(MCC(), negative=True)
precision_gv_recall_60 = _ready(PrecisionGvRecall(0.6))
precision_gv_recall_80 = _ready(PrecisionGvRecall(0.8))
precision_gv_recall_95 = _ready(PrecisionGvRecall(0.95))
recal_gv_precision_80 = _ready(RecallGvPrecision(0.8))
precision_gv_recall_spec = _ready(PrecisionGvRecallSpecificity(0.8, 0.8))
precision_gv_recall_spec.set_cs_special_case_positive([True, False])
precision_gv_recall_spec.set_cs_special_case_negative([False, True])
