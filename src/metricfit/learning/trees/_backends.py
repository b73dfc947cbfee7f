"""LightGBM and XGBoost behind one interface. Every booster starts from a score of 0.

A growing booster ``is_additive`` if a round leaves the earlier ones as they were. DART and linear ones are not.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats, Matrix, require

Derivatives = Callable[[Floats], tuple[Floats, Floats]]


def import_lightgbm() -> Any:
    """Import LightGBM, whose compiled library needs an OpenMP runtime that pip does not install."""
    try:
        require("lightgbm", "Boosting")
    except OSError as error:
        remedy = {
            "darwin": "run `brew install libomp`",
            "win32": "install the Microsoft Visual C++ Redistributable",
        }.get(sys.platform, "install libgomp, as with `apt-get install libgomp1`")
        raise ImportError(f"LightGBM cannot load its library ({error}). It needs OpenMP: {remedy}.") from error
    return sys.modules["lightgbm"]


def _whole(saved: Array, start: bytes, end: bytes) -> bytes:
    """Return a booster's bytes. The libraries may crash on a booster that is cut short."""
    data = saved.tobytes()
    if saved.dtype != np.uint8 or not (data.startswith(start) and data.endswith(end)):
        raise ValueError("a booster is not whole")
    return data


class LightGBM:
    """A booster that is growing on ``X``, or one restored from ``saved`` bytes. 0 threads leave it to the library."""

    def __init__(self, saved: Array | None = None, n_threads: int = 0) -> None:
        lightgbm = import_lightgbm()
        self.booster: Any = None
        self.n_threads = n_threads
        if saved is not None:
            text = _whole(saved, b"tree\n", b"\n").decode()
            try:
                self.booster = lightgbm.Booster(model_str=text)
            except lightgbm.basic.LightGBMError as error:
                raise ValueError(error) from None

    def shape(self) -> tuple[int, int]:
        """Return the numbers of features and of scores."""
        return self.booster.num_feature(), self.booster.num_model_per_iteration()

    def start(self, X: Matrix, categorical: list[int], n_outputs: int, options: dict[str, Any]) -> None:
        """``options`` go by the library's main names, and override the defaults here."""
        lightgbm = import_lightgbm()
        parameters = {
            "verbosity": -1,
            "deterministic": True,
            "force_col_wise": not options.get("force_row_wise"),
            "feature_pre_filter": False,
            "min_data_in_leaf": min(20, max(1, X.shape[0] // 20)),
            "min_data_per_group": min(100, max(1, X.shape[0] // 20)),  # or a small table's categories never split
        }
        self.n_threads = options.get("num_threads", 0)
        parameters |= options | {"objective": "none", "num_class": n_outputs}
        categorical = sorted({*categorical, *parameters.pop("categorical_feature", [])})
        data = lightgbm.Dataset(X, np.zeros(X.shape[0]), categorical_feature=categorical or "auto", params=parameters)
        self.booster = lightgbm.Booster(parameters, data)
        # LightGBM fails on a custom objective if every column is constant.
        self._can_split = any(data.feature_num_bin(column) for column in range(X.shape[1]))
        self.is_additive = str(parameters.get("boosting")).lower() != "dart"

    def grow(self, derivatives: Derivatives) -> None:
        def objective(scores: Floats, data: Any) -> tuple[Floats, ...]:
            return tuple(part.reshape(scores.shape) for part in derivatives(scores.reshape(len(scores), -1)))

        if self._can_split:
            self.booster.update(fobj=objective)

    def n_rounds(self) -> int:
        return self.booster.current_iteration()

    def scores(self, X: Matrix, first: int = 0) -> Floats:
        """Return the sum of the rounds from ``first`` on. The threads given here also hold for later rounds."""
        scores = self.booster.predict(X, start_iteration=first, raw_score=True, num_threads=self.n_threads)
        return scores.reshape(X.shape[0], -1)

    def saved(self, n_rounds: int) -> Array:
        return np.frombuffer(self.booster.model_to_string(num_iteration=n_rounds).encode(), np.uint8)


class XGBoost:
    def __init__(self, saved: Array | None = None, n_threads: int = 0) -> None:
        require("xgboost", "backend='xgboost'")
        import xgboost

        self.booster: Any = None
        self.n_threads = n_threads
        if saved is not None:
            self.booster = xgboost.Booster(model_file=bytearray(_whole(saved, b"{", b"}")))
            # XGBoost 2 misreads the base score that later releases write.
            self.booster.set_param({"base_score": 0.0, "nthread": n_threads})

    def shape(self) -> tuple[int, int]:
        n_features = self.booster.num_features()
        return n_features, self.scores(np.zeros((1, n_features))).shape[1]

    def _matrix(self, X: Matrix, types: Any) -> Any:
        import xgboost

        return xgboost.DMatrix(X, feature_types=types, enable_categorical=True, nthread=self.n_threads)

    def start(self, X: Matrix, categorical: list[int], n_outputs: int, options: dict[str, Any]) -> None:
        import xgboost

        parameters: dict[str, Any] = options | {"base_score": 0.0, "disable_default_eval_metric": 1}
        parameters |= {"objective": "multi:softprob", "num_class": n_outputs} if n_outputs > 1 else {}
        parameters["nthread"] = self.n_threads = parameters.pop("num_threads", 0)
        if "interaction_constraints" in parameters:  # as a list, it would have to hold names
            parameters["interaction_constraints"] = str(parameters["interaction_constraints"])
        categorical = [*categorical, *parameters.pop("categorical_feature", [])]
        types = ["c" if column in categorical else "q" for column in range(X.shape[1])] if categorical else None
        kind = parameters.get("booster", "gbtree")
        if kind != "gblinear":
            parameters.setdefault("min_child_weight", 0.1)
        self._data = self._matrix(X, types)
        self.booster = xgboost.Booster(parameters, [self._data])
        self.is_additive = kind == "gbtree" and not (parameters.get("rate_drop") or parameters.get("one_drop"))

    def grow(self, derivatives: Derivatives) -> None:
        scores = self.booster.predict(self._data, output_margin=True, training=True).astype(np.float64)
        gradient, hessian = derivatives(scores.reshape(len(scores), -1))
        self.booster.boost(self._data, self.n_rounds(), grad=gradient, hess=hessian)

    def n_rounds(self) -> int:
        return self.booster.num_boosted_rounds()

    def scores(self, X: Matrix, first: int = 0) -> Floats:
        data = self._matrix(X, self.booster.feature_types)
        scores = self.booster.predict(data, output_margin=True, iteration_range=(first, first and self.n_rounds()))
        return scores.astype(np.float64).reshape(X.shape[0], -1)

    def saved(self, n_rounds: int) -> Array:
        booster = self.booster[:n_rounds] if n_rounds < self.n_rounds() else self.booster
        return np.frombuffer(booster.save_raw("ubj"), np.uint8)


BACKENDS: dict[str, type[LightGBM] | type[XGBoost]] = {"lightgbm": LightGBM, "xgboost": XGBoost}
