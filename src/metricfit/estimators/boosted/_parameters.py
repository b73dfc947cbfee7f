"""A user's ``params``, under the libraries' main names, so that an alias overrides what metricfit sets."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from metricfit._checks import listing, require, suggestion
from metricfit.learning.trees._backends import import_lightgbm

Parameters = dict[str, Any]

# Why parameters have no effect here, and their main names in either library.
_IDLE = {
    "the metric gives the loss": "objective objective_seed num_class sigmoid base_score boost_from_average reg_sqrt "
    "fair_c poisson_max_delta_step tweedie_variance_power label_gain lambdarank_norm lambdarank_truncation_level "
    "lambdarank_position_bias_regularization bagging_by_query",
    "the metric balances the classes, and sample_weight weighs rows": "scale_pos_weight is_unbalance class_weight "
    "pos_bagging_fraction neg_bagging_fraction",
    "the model's own metric judges the rounds": "metric eval_metric first_metric_only metric_freq eval_at "
    "is_provide_training_metric multi_error_top_k auc_mu_weights early_stopping_min_delta disable_default_eval_metric",
    "it is for LightGBM's own files, command line or predict": "task config data valid header label_column "
    "weight_column group_column ignore_column two_round save_binary precise_float_parser parser_config_file "
    "input_model output_model output_result snapshot_freq convert_model convert_model_language refit_decay_rate "
    "start_iteration_predict num_iteration_predict predict_raw_score predict_leaf_index predict_contrib "
    "predict_disable_shape_check pred_early_stop pred_early_stop_freq pred_early_stop_margin",
}
# LightGBM's parameters that act only if one of these settings is made too. True stands for any value but 0.
_NEEDS: dict[str, dict[str, Any]] = {
    "bagging_fraction": {"bagging_freq": True},
    "bagging_freq": {"bagging_fraction": True},
    "drop_rate max_drop skip_drop xgboost_dart_mode uniform_drop drop_seed": {"boosting": "dart"},
    "top_rate other_rate": {"data_sample_strategy": "goss", "boosting": "goss"},
    "linear_lambda": {"linear_tree": True},
    "extra_seed": {"extra_trees": True},
    "monotone_constraints_method monotone_penalty": {"monotone_constraints": True},
    "num_grad_quant_bins quant_train_renew_leaf stochastic_rounding": {"use_quantized_grad": True},
}
# The estimator counts the rounds itself, so these take the names of its arguments.
_ROUNDS = {
    "num_iterations": "n_estimators",
    "num_boost_round": "n_estimators",
    "early_stopping_round": "early_stopping_rounds",
}
_XGBOOST_ALIASES = {"eta": "learning_rate", "random_state": "seed", "nthread": "num_threads", "n_jobs": "num_threads"}


def main_parameters(
    backend: str, params: Mapping[str, Any] | None, columns: Sequence[str], n_columns: int
) -> Parameters:
    """Return the parameters with columns given by position, and refuse any that would have no effect."""
    if not isinstance(params, Mapping | None):
        raise TypeError(f"params is {params!r}; pass a dict, such as {{'max_depth': 4}}.")
    if not params:
        return {}
    main_names = _lightgbm_names() if backend == "lightgbm" else _xgboost_names(params.get("booster", "gbtree"))
    parameters: Parameters = {}
    for given, value in params.items():
        name = main_names.get(given, given)
        name = _ROUNDS.get(name, name)
        reasons = [reason for reason, names in _IDLE.items() if name in names.split()]
        if backend == "lightgbm":
            reasons += _lightgbm_reasons(name, value, {main_names.get(key): one for key, one in params.items()})
        if given not in main_names:
            reasons.append("the booster has no such parameter")
        if parameters.setdefault(name, value) is not value:
            reasons.append(f"an alias has already set it to {parameters[name]!r}")
        if reasons:
            hint = suggestion(given, main_names) if "no such" in reasons[0] else ""
            raise ValueError(f"params[{given!r}] has no effect, since {reasons[0]}; leave it out.{hint}")
    return _by_position(parameters, list(columns), n_columns)


def _lightgbm_reasons(name: str, value: Any, others: Mapping[Any, Any]) -> list[str]:
    if name == "alpha":
        return ["the metric gives the loss (the L1 penalty is reg_alpha)"]
    needs = next((needs for names, needs in _NEEDS.items() if name in names.split()), {})
    is_off = not value or (name == "bagging_fraction" and value == 1)
    met = (others.get(key) if wanted is True else others.get(key) == wanted for key, wanted in needs.items())
    if not needs or is_off or any(met):
        return []
    return ["it needs " + " or ".join(key if wanted is True else f"{key}={wanted!r}" for key, wanted in needs.items())]


def _xgboost_names(booster: str) -> dict[str, str]:
    """XGBoost lists a booster's parameters only in its configuration."""
    require("xgboost", "backend='xgboost'")
    import xgboost

    configuration = xgboost.Booster({"booster": booster, "num_feature": 1}).save_config()
    own = ["verbosity", "categorical_feature", "num_threads", *_ROUNDS, *_ROUNDS.values()]
    return {name: name for name in re.findall(r'"(\w+)":', configuration) + own} | _XGBOOST_ALIASES


def _lightgbm_names() -> dict[str, str]:
    aliases = import_lightgbm().basic._ConfigAliases._get_all_param_aliases()
    return {alias: name for name, own in aliases.items() for alias in own}


def _by_position(parameters: Parameters, columns: list[str], n_columns: int) -> Parameters:
    """The boosters see columns without names."""

    def position(column: Any) -> int:
        if column in columns:
            return columns.index(column)
        if not (str(column).isdigit() and int(column) < n_columns):
            has = listing(columns) or f"{n_columns} columns with no names"
            raise ValueError(f"params names the column {column!r}, but X has {has}.")
        return int(column)

    if isinstance(signs := parameters.get("monotone_constraints"), Mapping):
        by_position = {position(column): sign for column, sign in signs.items()}
        parameters["monotone_constraints"] = tuple(by_position.get(place, 0) for place in range(n_columns))
    if isinstance(sets := parameters.get("interaction_constraints"), list | tuple):
        parameters["interaction_constraints"] = [[position(column) for column in one] for one in sets]
    if isinstance(listed := parameters.get("categorical_feature"), str):
        listed = [] if listed in ("", "auto") else listed.removeprefix("name:").split(",")
    if listed is not None:
        parameters["categorical_feature"] = [position(column) for column in listed]
    return parameters
