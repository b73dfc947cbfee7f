"""What storage/saved/freeze.py records of an object, and what the tests of released pickles do with it again.

The pickles name this module and the user's code at its top, so neither may be renamed. All else uses the public API.
"""

import io
import pickle
from contextlib import chdir
from functools import partial

import joblib
import lightgbm
import numpy as np
import pandas as pd
import torch
import xgboost
from click.testing import CliRunner
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline

import metricfit
from metricfit.cli import main
from metricfit.compat.ap_perf import MetricLayer, PerformanceMetric, common_metrics
from metricfit.compat.ap_perf.metric import sqrt
from metricfit.metrics import Abstain, ConfusionMetric, CostMatrix, DecisionCost, Metric, Ordinal, PerOutput, Taxonomy
from metricfit.torch import ChainLoss, GraphLoss, MatchingLoss, MetricLoss


def own_f1(c):
    return 2 * c.tp / (c.ap + c.pp)


def own_score(y_true, y_pred):
    return float(np.mean(np.asarray(y_true) == np.asarray(y_pred)))


def own_cost(outcome, action, price):
    return 5 * np.maximum(outcome - action, 0) + price * np.maximum(action - outcome, 0)


def own_kernel(A, B):
    return (A @ B.T + 1) ** 2


class OwnPerformance(PerformanceMetric):
    def define(self, C):
        return 0.5 * C.tp / sqrt(C.ap * C.pp) - (-C.tn) / C.all**1

    def constraint(self, C):
        return [C.tp / C.ap >= 0.5, C.fp / C.an <= 0.9]


def ready(metric):
    metric.initialize()
    metric.enforce_special_case_positive()
    return metric


def layer(metric, *options):
    return MetricLayer(ready(metric), *options)


EXTRA_ACTION = CostMatrix([[0, 1, 2, 0.4], [1, 0, 1, 0.4], [4, 2, 0, 0.4]])
GROUPS = Taxonomy({0: "a", 1: "a", 2: "b"})
BIO = ["B-x", "I-x", "O"]
OWN_SCORER = get_scorer("neg_brier_score")
FINE = DecisionCost("5*(outcome > action) + max(action - outcome, 0)")
PRICED = DecisionCost("5*max(outcome - action, 0) + price*max(action - outcome, 0)")
TRADE = DecisionCost("action * (outcome - 10)", actions={"sell": -1.0, "hold": 0.0, "buy": 1.0}, greater_is_better=True)
# The inputs of each loss, and how to build a new one for its state_dict. Add to it, but leave what is here.
LOSSES = {
    "f1": ("binary", partial(MetricLoss, "f1")),
    "short-queue": ("binary", partial(MetricLoss, "mcc", queue=40, center=False, reduction="sum", distributed=False)),
    "no-queue": ("binary", partial(MetricLoss, "f2", queue=0, smoothing=0)),
    "log": ("binary", partial(MetricLoss, "f1", smoothing=np.inf)),
    "weighted": ("weighted", partial(MetricLoss, "jaccard", ignore_index=-1)),
    "function": ("binary", partial(MetricLoss, own_f1)),
    "error": ("binary", partial(MetricLoss, ConfusionMetric("(5*fn + fp) / all", greater_is_better=False))),
    "constraint": ("binary", partial(MetricLoss, "precision given recall >= 0.95")),
    "constraints": ("binary", partial(MetricLoss, "precision given recall >= 0.9 and specificity >= 0.2", queue=128)),
    "free": ("binary", partial(MetricLoss, "f1", game="free_count")),
    "free-constraint": ("binary", partial(MetricLoss, "precision given recall >= 0.6", game="free_count")),
    "free-accuracy": ("binary", partial(MetricLoss, "accuracy", game="free_count")),
    "auc": ("binary", partial(MetricLoss, "roc_auc")),
    "at-k": ("binary", partial(MetricLoss, "precision@25%")),
    "binary-accuracy": ("binary", partial(MetricLoss, "accuracy")),
    "accuracy": ("classes", partial(MetricLoss, "accuracy")),
    "each-row": ("classes", partial(MetricLoss, "accuracy", reduction="none", smoothing=0)),
    "extra-action": ("classes", partial(MetricLoss, EXTRA_ACTION)),
    "abstain": ("classes", partial(MetricLoss, Abstain(0.3))),
    "absolute": ("classes", partial(MetricLoss, "absolute")),
    "ordinal": ("classes", partial(MetricLoss, Ordinal([0, 1, 2], power=2))),
    "taxonomy": ("classes", partial(MetricLoss, GROUPS)),
    "row-costs": ("priced", partial(MetricLoss, "accuracy")),
    "qwk": ("classes", partial(MetricLoss, "qwk")),
    "macro": ("classes", partial(MetricLoss, "macro_f1")),
    "multilabel": ("labels", partial(MetricLoss, "macro_f1")),
    "outputs": (
        "labels",
        partial(MetricLoss, PerOutput(["f1", "precision given recall >= 0.9", "roc_auc"], [2, 1, 1])),
    ),
    "chain": ("chains", partial(ChainLoss, 3, batch_first=True)),
    "chain-bio": ("chains", partial(ChainLoss, 3, batch_first=True, labels=BIO, forbidden="bio", smoothing=np.inf)),
    "chain-abstain": ("chains", partial(ChainLoss, 3, Abstain(0.3), forbidden=[(0, 2)], smoothing=0.5)),
    "graph": ("graphs", partial(GraphLoss, 3)),
    "graph-relaxed": ("graphs", partial(GraphLoss, 3, "absolute", inference="relaxed")),
    "graph-forbidden": ("graphs", partial(GraphLoss, 3, GROUPS, forbidden=[(0, 2)], inference="exact")),
    "matching": ("matchings", MatchingLoss),
    "matching-unmatched": ("unmatched", partial(MatchingLoss, smoothing=1.0, reduction="none", ignore_index=-7)),
    "layer": ("binary", lambda: layer(common_metrics.F1Score())),
    "layer-constraint": ("binary", lambda: layer(common_metrics.PrecisionGvRecall(0.6), {"max_iter": 50})),
    "layer-own": ("binary", lambda: layer(OwnPerformance())),
    "fixed": ("binary", partial(MetricLoss, "f1", game="fixed_count")),
    "fixed-constraint": ("binary", partial(MetricLoss, "precision given recall >= 0.9", game="fixed_count")),
    "average-precision": ("binary", partial(MetricLoss, "average_precision")),
    "partial-auc": ("binary", partial(MetricLoss, "partial_auc@0.3")),
    "class-weights": ("classes", partial(MetricLoss, "mcc", weight=torch.tensor([1.0, 2, 3]), label_smoothing=0.1)),
    "micro": ("labels", partial(MetricLoss, "micro_f1")),
    "per-sample": ("labels", partial(MetricLoss, "dice", per_sample=True)),
    "ndcg": ("labels", partial(MetricLoss, "ndcg")),
    "quantile": ("amounts", partial(MetricLoss, "pinball@0.9")),
    "fine": ("amounts", partial(MetricLoss, FINE)),
    "context": ("prices", partial(MetricLoss, PRICED)),
    "chain-spans": ("chains", partial(ChainLoss, 3, "span_f1", batch_first=True, labels=BIO)),
    "graph-macro-calibrated": ("graphs", partial(GraphLoss, 3, "macro_f1")),
    "matching-f1": ("unmatched", partial(MatchingLoss, "f1", ignore_index=-7)),
}
CALIBRATED = [
    *("f1", "fixed", "constraint", "auc", "abstain", "qwk", "macro", "micro", "outputs", "quantile", "fine"),
    *("context", "chain-spans", "matching-f1"),
]
LOSSES |= {f"{name}-calibrated": LOSSES[name] for name in CALIBRATED}


def encode(value):
    """Write inputs as JSON, from which decode restores their types."""
    if isinstance(value, pd.DataFrame):
        categorical = list(value.select_dtypes("category"))
        return {"$": "frame", "columns": value.to_dict("list"), "categorical": categorical}
    if sparse.issparse(value):
        return {"$": "sparse", "values": value.toarray().tolist()}
    if isinstance(value, np.ndarray):
        return {"$": "array", "values": value.tolist()}
    if isinstance(value, tuple):
        return {"$": "tuple", "values": list(map(encode, value))}
    if isinstance(value, dict):
        return {key: encode(part) for key, part in value.items()}
    return list(map(encode, value)) if isinstance(value, list) else value


def decode(record):
    """The object_hook that undoes encode."""
    if record.get("$") == "frame":
        return pd.DataFrame(record["columns"]).astype(dict.fromkeys(record["categorical"], "category"))
    makers = {"sparse": sparse.csr_array, "array": np.array, "tuple": tuple}
    return makers[record["$"]](record["values"]) if "$" in record else record


def plain(value):
    """Reduce an output to JSON. Of a model that leaves its parameters and fitted attributes."""
    if isinstance(value, Pipeline):
        return plain(value[-1])
    if isinstance(value, GridSearchCV):
        return plain(value.best_estimator_) if hasattr(value, "best_estimator_") else plain(value.estimator)
    if isinstance(value, BaseEstimator):
        if not is_public(value):
            return {}
        names = [name for name in dir(value) if name.endswith("_") and not name.startswith("_")]
        names += ["coef_", "dual_coef_", "intercept_", "constraints_"]  # a search forwards these
        fitted = {name: getattr(value, name) for name in names if hasattr(value, name)}
        return plain({"class": type(value).__name__, **value.get_params(deep=False), **fitted})
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("split"))
    if sparse.issparse(value):
        return plain(value.toarray())
    if isinstance(value, np.ndarray | np.generic | torch.Tensor):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, Metric):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    return getattr(value, "__name__", type(value).__name__)


def is_public(model):
    name = type(model).__name__
    return any(getattr(module, name, None) is type(model) for module in (metricfit, metricfit.boosting))


def assert_same(found, recorded, tol=1e-6, where="it"):
    """Compare what plain gives. A later release may have more attributes than were recorded."""
    if isinstance(recorded, dict):
        assert recorded.keys() <= found.keys(), f"{where} lacks {recorded.keys() - found.keys()}"
        for key, part in recorded.items():
            assert_same(found[key], part, tol, f"{where}.{key}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), f"{where} is {found!r}, and was {recorded!r}"
        for place, part in enumerate(recorded):
            assert_same(found[place], part, tol, f"{where}[{place}]")
    elif isinstance(recorded, float):
        both_nan = found != found and recorded != recorded
        close = found == recorded or abs(found - recorded) <= tol * (1 + min(abs(found), abs(recorded)))
        assert close or both_nan, f"{where} is {found!r}, and was {recorded!r}"
    else:
        assert (found, type(found)) == (recorded, type(recorded)), f"{where} is {found!r}, and was {recorded!r}"


def unpickle(data, suffix):
    if suffix == ".pt":
        return torch.load(io.BytesIO(data), weights_only=False)
    return joblib.load(io.BytesIO(data)) if suffix == ".joblib" else pickle.loads(data)


def pickled(thing, suffix):
    {".pt": torch.save, ".joblib": joblib.dump, ".pkl": pickle.dump}[suffix](thing, stream := io.BytesIO())
    return stream.getvalue()


def call(thing, method, inputs):
    """Call a method with the arguments listed for it: pairs of a keyword, which may be empty, and a value's key."""
    pairs = [(name, inputs["values"][key]) for name, key in inputs["calls"][method]]
    return getattr(thing, method)(*(v for name, v in pairs if not name), **{name: v for name, v in pairs if name})


def read(thing, path):
    for name in path.split("."):
        thing = getattr(thing, name)
    return thing


def answers(thing, methods, inputs):
    return {method: plain(call(thing, method, inputs)) for method in methods}


def fit_again(model, inputs):
    return plain(call(call(model, "fit", inputs), "predict", inputs))


def load(path, functions):
    return metricfit.load(path, **{argument: globals()[name] for argument, name in functions.items()})


def through_a_file(model, path, functions):
    metricfit.save(model, path)
    return load(path, functions)


def retuned(model, options, inputs):
    """Return the held-out score of a model that is retuned, and its answers."""
    twin = model.retune(**options)
    return {"score": getattr(twin, "held_out_score_", None), **answers(twin, ["predict", "predict_proba"], inputs)}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def run(folder, command):
    """Run a command in a folder, and return what it printed."""
    with chdir(folder):
        result = CliRunner().invoke(main, command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def predicted_columns(folder, model, arguments):
    """Return each column that the predict command writes for a model file in the folder."""
    written = run(folder, f"predict {model} {arguments}")
    return plain(pd.read_csv(io.StringIO(written), keep_default_na=False).to_dict("list"))


def goes_on_learning(model, inputs):
    """Whether a few more rows move the weights, but leave them well nearer than starting again on those rows does."""
    before, restarted = model.coef_.copy(), call(clone(model), "partial_fit", inputs)
    step = np.linalg.norm(call(model, "partial_fit", inputs).coef_ - before)
    return 0 < step < 0.7 * np.linalg.norm(restarted.coef_ - before)


def boost(objective, backend, inputs):
    X, y = (inputs["values"][key] for key in ("X", "y"))
    n_classes = inputs["values"].get("num_class", 1)
    data = lightgbm.Dataset(X, y) if backend == "lightgbm" else xgboost.DMatrix(X, y)
    if "context" in inputs["values"]:
        objective.set_context(data, inputs["values"]["context"])
    if backend == "lightgbm":
        options = {"objective": objective, "num_class": n_classes, "verbose": -1, "min_data_in_leaf": 5}
        return lightgbm.train(options, data, 2).predict(X, raw_score=True)
    options = {"max_depth": 2, "base_score": 0.0, "num_class": n_classes * (n_classes > 1)}
    return xgboost.train(options, data, 2, obj=objective).predict(data, output_margin=True)


def as_tensor(value):
    return {key: as_tensor(part) for key, part in value.items()} if isinstance(value, dict) else torch.tensor(value)


def tensors(inputs):
    values = as_tensor(inputs["values"])
    values["scores"].requires_grad_()
    return inputs | {"values": values}


def value_and_gradients(loss, inputs):
    loss.zero_grad()
    value = call(loss, "__call__", batch := tensors(inputs))
    value.sum().backward()
    gradients = {name: parameter.grad for name, parameter in loss.named_parameters()}
    return plain({"value": value, "gradient": batch["values"]["scores"].grad, "gradients": gradients})


def decisions(loss, inputs):
    methods = [method for method in ("predict", "predict_proba", "decode", "marginals") if method in inputs["calls"]]
    return answers(loss, [method for method in methods if hasattr(loss, method)], tensors(inputs))
