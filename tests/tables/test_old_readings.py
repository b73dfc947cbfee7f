"""A model of format 2 keeps the reading that it was trained with, where a new fit would choose another."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from metricfit.model._features import TableReader
from metricfit.model._matrix import tree_matrix
from metricfit.model.schema._schema import Schema
from metricfit.storage._codec import decode
from metricfit.storage.migrations._reading import upgrade


def test_a_boosted_model_tells_cases_apart_and_keeps_to_utc():
    old = {"categories": [["", "A", "NA", "a"], None, None], "dates": [1], "feature_names": np.array(["c", "t", "f"])}
    schema = decode(Schema, upgrade({"kind": "BoostedMetricClassifier", **old})["schema"])
    noon = pd.Timestamp("1970-01-02 21:00", tz="Asia/Tokyo")
    table = pd.DataFrame({"c": ["a", "A", "", "NA", None], "t": noon, "f": True})
    expected = [[code, 1.5, 1] for code in (3, 1, 0, 2, np.nan)]
    assert_allclose(tree_matrix(schema.read(table), is_sparse=False), expected)


def test_an_automatic_model_keeps_its_words_and_its_century():
    date = {"kind": "date", "name": "d", "fill": 0, "mean": 0, "scale": 1, "flagged": False, "order": "dmy"}
    columns = [{"kind": "text", "name": "r", "categories": [""]}, date]
    old = {
        "kind": "AutoMetricClassifier",
        "encoder": {"columns": columns, "left_out": [], "missing": []},
        "vocabularies": [["r", "क", "good"]],
        "centres": np.zeros(5),
        "scales": np.ones(5),
        "word_weights": np.array([3.0, 4.0]),
        "feature_names": np.array(["r", "d"]),
        "n_features": 2,
    }
    reader = decode(TableReader, upgrade(old)["table"])
    features = reader.read(reader.schema.read(pd.DataFrame({"r": ["Good किताब"], "d": "25/03/45"})))
    assert_allclose(features.words.toarray(), [[0.6, 0.8]])
    assert features.cells[0, :2].tolist() == [2, (pd.Timestamp("2045-03-25") - pd.Timestamp(0)).days]
