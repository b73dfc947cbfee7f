"""Putting an encoder and a classifier together, as the command line saves them."""

from typing import Any

from sklearn.pipeline import Pipeline

from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators.classifier._priced import PricedPipeline
from metricfit.estimators.decision._grouped import GroupedPipeline
from metricfit.model.schema._cost_columns import CostColumns


def table_pipeline(encoder: TableEncoder, classifier: Any, priced: CostColumns | None) -> Pipeline:
    """Return the pipeline that gives a fitted classifier what it needs of a raw table: features, costs or groups."""
    steps = [("encode", encoder), ("classify", classifier)]
    if priced is not None:
        return PricedPipeline(steps, columns=priced)
    return GroupedPipeline(steps) if classifier._metric.needs_groups else Pipeline(steps)
