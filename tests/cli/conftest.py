import pytest


@pytest.fixture
def unvalidated(monkeypatch):
    """Skip the cross-validation of a table's fit, where a test is about something else."""
    monkeypatch.setattr("metricfit.tasks._classify_fit.cross_validate", lambda *arguments: None)
