"""LightGBM and XGBoost behind one interface. Every booster starts from a score of 0."""

from collections.abc import Callable
from typing import Any

import numpy as np

from metricfit._checks import Array, Floats, require
from metricfit.solvers.spaces._design import Matrix

Derivatives = Callable[[Floats], tuple[Floats, Floats]]


def _whole(saved: Array, start: bytes, end: bytes) -> bytes:
    """Return a booster's bytes. The libraries may crash on a booster that is cut short."""
    data = saved.tobytes()
    if saved.dtype != np.uint8 or not (data.startswith(start) and data.endswith(end)):
        raise ValueError("a booster is not whole")
    return data


class LightGBM:
    """A booster that is growing on ``X``, or one restored from ``saved`` bytes."""

    def __init__(self, saved: Array | None = None) -> None:
        require("lightgbm", "backend='lightgbm'")
        import lightgbm

        self.booster: Any = None
        if saved is not None:
            text = _whole(saved, b"tree\n", b"\n").decode()
            try:
                self.booster = lightgbm.Booster(model_str=text)
            except lightgbm.basic.LightGBMError as error:
                raise ValueError(error) from None

    def shape(self) -> tuple[int, int]:
        """Return the numbers of features and of scores."""
        return self.booster.num_feature(), self.booster.num_model_per_iteration()

    def start(
        self, X: Matrix, categorical: list[int], n_outputs: int, options: dict[str, Any], extra: dict[str, Any]
    ) -> None:
        import lightgbm

        parameters: dict[str, Any] = {
            "verbosity": -1,
            "deterministic": True,
            "force_col_wise": True,
            "feature_pre_filter": False,
        }
        parameters |= options | {"min_data_in_leaf": min(20, max(1, X.shape[0] // 20))}
        if "min_child_samples" in extra:
            del parameters["min_data_in_leaf"]
        parameters |= extra | {"objective": "none", "num_class": n_outputs}
        data = lightgbm.Dataset(X, np.zeros(X.shape[0]), categorical_feature=categorical or "auto", params=parameters)
        self.booster = lightgbm.Booster(parameters, data)

    def grow(self, derivatives: Derivatives) -> None:
        def objective(scores: Floats, data: Any) -> tuple[Floats, ...]:
            return tuple(part.reshape(scores.shape) for part in derivatives(scores.reshape(len(scores), -1)))

        self.booster.update(fobj=objective)

    def n_rounds(self) -> int:
        return self.booster.current_iteration()

    def scores(self, X: Matrix, first: int = 0) -> Floats:
        return self.booster.predict(X, start_iteration=first, raw_score=True).reshape(X.shape[0], -1)

    def saved(self, n_rounds: int) -> Array:
        return np.frombuffer(self.booster.model_to_string(num_iteration=n_rounds).encode(), np.uint8)


class XGBoost:
    def __init__(self, saved: Array | None = None) -> None:
        require("xgboost", "backend='xgboost'")
        import xgboost

        self.booster: Any = None
        if saved is not None:
            self.booster = xgboost.Booster(model_file=bytearray(_whole(saved, b"{", b"}")))
            self.booster.set_param({"base_score": 0.0})  # XGBoost 2 misreads the one that later releases write

    def shape(self) -> tuple[int, int]:
        n_features = self.booster.num_features()
        return n_features, self.scores(np.zeros((1, n_features))).shape[1]

    def _matrix(self, X: Matrix, types: Any) -> Any:
        import xgboost

        return xgboost.DMatrix(X, feature_types=types, enable_categorical=True)

    def start(
        self, X: Matrix, categorical: list[int], n_outputs: int, options: dict[str, Any], extra: dict[str, Any]
    ) -> None:
        import xgboost

        types = ["c" if column in categorical else "q" for column in range(X.shape[1])] if categorical else None
        self._data = self._matrix(X, types)
        parameters = {"min_child_weight": 0.1} | options | extra | {"base_score": 0.0, "disable_default_eval_metric": 1}
        parameters |= {"objective": "multi:softprob", "num_class": n_outputs} if n_outputs > 1 else {}
        self.booster = xgboost.Booster(parameters, [self._data])

    def grow(self, derivatives: Derivatives) -> None:
        scores = self.booster.predict(self._data, output_margin=True, training=True).astype(np.float64)
        gradient, hessian = derivatives(scores.reshape(len(scores), -1))
        self.booster.boost(self._data, self.n_rounds(), grad=gradient, hess=hessian)

    def n_rounds(self) -> int:
        return self.booster.num_boosted_rounds()

    def scores(self, X: Matrix, first: int = 0) -> Floats:
        data = self._matrix(X, self.booster.feature_types)
        scores = self.booster.predict(data, output_margin=True, iteration_range=(first, self.n_rounds()))
        return scores.astype(np.float64).reshape(X.shape[0], -1)

    def saved(self, n_rounds: int) -> Array:
        return np.frombuffer(self.booster[: min(n_rounds, self.n_rounds())].save_raw("ubj"), np.uint8)


BACKENDS: dict[str, type[LightGBM] | type[XGBoost]] = {"lightgbm": LightGBM, "xgboost": XGBoost}
