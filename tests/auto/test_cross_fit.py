"""The one loop over folds."""

import operator

import joblib
import pytest

from metricfit.learning._cross_fit import cross_fit, results


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_every_back_end_gives_the_results_in_order(backend, capsys):
    with joblib.parallel_config(backend=backend):
        assert cross_fit(operator.sub, [(9, 1), (5, 3), (1, 1)], 2, verbose=1) == [8, 2, 0]
        assert cross_fit(lambda one: -one, [(1,), (2,)], 2, workers="shared memory") == [-1, -2]
    assert "3 of 3" in capsys.readouterr().err


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_closing_drops_the_jobs_that_are_left_without_a_warning(n_jobs, recwarn):
    done = results(abs, ((-number,) for number in range(10**9)), n_jobs, "threads")
    assert [next(done), next(done)] == [0, 1]
    done.close()
    assert not recwarn
