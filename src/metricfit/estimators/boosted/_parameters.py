"""A user's ``params``, under the libraries' main names, so that an alias overrides what metricfit sets."""

from collections.abc import Mapping, Sequence
from typing import Any

from metricfit._checks import listing, suggestion
from metricfit._warnings import warn
from metricfit.learning.trees._backends import import_lightgbm

Parameters = dict[str, Any]

_OWN_LOSS = "the metric gives the loss"
_BALANCE = "the metric balances the classes, and sample_weight weighs rows"
_IDLE = {
    **dict.fromkeys(["objective", "num_class", "sigmoid", "base_score", "boost_from_average"], _OWN_LOSS),
    **dict.fromkeys(["scale_pos_weight", "is_unbalance", "class_weight"], _BALANCE),
    **dict.fromkeys(["metric", "eval_metric", "first_metric_only"], "the model's own metric judges the rounds"),
}
# The estimator counts the rounds itself, so these take the names of its arguments.
_ROUNDS = {
    "num_iterations": "n_estimators",
    "num_boost_round": "n_estimators",
    "early_stopping_round": "early_stopping_rounds",
}
_XGBOOST_ALIASES = {"eta": "learning_rate", "random_state": "seed", "nthread": "num_threads", "n_jobs": "num_threads"}


def main_parameters(backend: str, params: Mapping[str, Any] | None, columns: Sequence[str]) -> Parameters:
    """Return the parameters that have an effect, with columns given by position, and warn of the others."""
    if not isinstance(params, Mapping | None):
        raise TypeError(f"params is {params!r}; pass a dict, such as {{'max_depth': 4}}.")
    main_names = _lightgbm_names() if backend == "lightgbm" else _XGBOOST_ALIASES
    parameters: Parameters = {}
    for given, value in (params or {}).items():
        name = main_names.get(given, given)
        name = _ROUNDS.get(name, name)
        if name in _IDLE:
            warn(f"params[{given!r}] has no effect: {_IDLE[name]}.")
        elif backend == "lightgbm" and given not in main_names:  # XGBoost warns of such names itself
            warn(f"params[{given!r}] has no effect: LightGBM has no such parameter.{suggestion(given, main_names)}")
        elif parameters.setdefault(name, value) is not value:
            warn(f"params[{given!r}] has no effect: an alias has already set it to {parameters[name]!r}.")
    return _by_position(parameters, list(columns))


def _lightgbm_names() -> dict[str, str]:
    aliases = import_lightgbm().basic._ConfigAliases._get_all_param_aliases()
    return {alias: name for name, own in aliases.items() for alias in own}


def _by_position(parameters: Parameters, columns: list[str]) -> Parameters:
    """The boosters see columns without names."""

    def position(column: Any) -> int:
        if column in columns:
            return columns.index(column)
        if isinstance(column, str) and not column.isdigit():
            raise ValueError(f"params names the column {column!r}, but X has {listing(columns) or 'no names'}.")
        return int(column)

    if isinstance(signs := parameters.get("monotone_constraints"), Mapping):
        by_position = {position(column): sign for column, sign in signs.items()}
        width = max([len(columns), *(place + 1 for place in by_position)])
        parameters["monotone_constraints"] = tuple(by_position.get(place, 0) for place in range(width))
    if isinstance(sets := parameters.get("interaction_constraints"), list | tuple):
        parameters["interaction_constraints"] = [[position(column) for column in one] for one in sets]
    if isinstance(listed := parameters.get("categorical_feature"), str):
        listed = [] if listed in ("", "auto") else listed.removeprefix("name:").split(",")
    if listed is not None:
        parameters["categorical_feature"] = [position(column) for column in listed]
    return parameters
