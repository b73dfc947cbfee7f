"""A model from the command line can be cloned and fitted again in Python."""

import numpy as np
import pandas as pd
import pytest
from command_support import run
from numpy.testing import assert_allclose
from sklearn.base import clone

from metricfit import load


@pytest.mark.usefixtures("unvalidated")
@pytest.mark.parametrize("flags", ["--metric f1", "--metric 'f1 given gap(tpr) <= 0.2' --sensitive sex"])
def test_a_clone_gives_the_same_model_and_uses_no_column_that_was_set_aside(flags, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"debt": rng.normal(size=300), "sex": rng.choice(["f", "m"], 300)})
    table["late"] = (table["debt"] + rng.normal(size=300) > 0.5).astype(int)
    table["fee"] = table["late"] * 20.0
    table.to_csv(tmp_path / "loans.csv", index=False)
    run(f"fit {tmp_path}/loans.csv --target late --drop fee --model linear --no-search {flags} -o {tmp_path}/m")
    model = load(tmp_path / "m")
    twin = clone(model).fit(table, table["late"])
    assert "fee" not in twin.explain(table[:3])
    assert_allclose(twin.decision_function(table), model.decision_function(table), atol=1e-6)
