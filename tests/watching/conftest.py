import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from watching_support import loans

from metricfit import MetricDecision
from metricfit.boosting import BoostedMetricClassifier


@pytest.fixture(scope="session")
def wrapped():
    features = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), ["job"]),
    )
    return MetricDecision(make_pipeline(features, LogisticRegression()), "f1", cv=2).fit(*loans(4000))


@pytest.fixture(scope="session")
def boosted():
    return BoostedMetricClassifier("f1", n_estimators=20, smoothing=1.0, cv=2).fit(*loans(4000))
