import _thread
import errno
import runpy
import signal
import sys
import time
from functools import partial
from types import ModuleType

import numba
import numpy as np
import pytest
from numba.core.caching import IndexDataCacheFile
from numpy.testing import assert_allclose

from metricfit.games._jit import exp, run_interruptibly


def test_the_vector_exponential_is_as_good_as_the_library_s():
    points = np.random.default_rng(0).uniform(-700, 700, 2000)
    assert_allclose([exp(x) for x in points], np.exp(points), rtol=1e-15)
    assert (exp(0.0), exp(-np.inf)) == (1, 0)


def test_a_kernel_in_a_thread_is_stopped_by_an_interrupt_and_passes_its_errors_on(request):
    # A background job starts with interrupts ignored.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )
    ended = []

    def wait_for(stop):
        _thread.interrupt_main()
        deadline = time.monotonic() + 30
        while not stop[0] and time.monotonic() < deadline:
            time.sleep(0.01)
        ended.append(stop[0])

    with pytest.raises(ZeroDivisionError):
        run_interruptibly(lambda stop: 1 / 0)
    with pytest.raises(KeyboardInterrupt):
        run_interruptibly(lambda stop: (time.sleep(0.1), wait_for(stop)))
    assert ended == [True]


def test_a_cache_that_names_a_class_which_is_gone_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    path = tmp_path / "upgraded.py"
    for name in "Before", "Afterwards":
        path.write_text(
            f"import collections\nfrom metricfit.games._jit import kernel\n"
            f"{name} = collections.namedtuple('{name}', 'x')\n@kernel\ndef first(pair):\n    return pair.x\n"
        )
        module = ModuleType("upgraded")
        monkeypatch.setitem(sys.modules, "upgraded", module)
        exec(compile(path.read_text(), path, "exec"), vars(module))
        assert module.first(getattr(module, name)(3)) == 3


@pytest.mark.parametrize("failing", ["_save_index", "_save_data", "_load_index"])
def test_a_cache_that_fails_neither_stops_a_kernel_nor_brings_back_old_code(failing, tmp_path, monkeypatch):
    def compile_version(result):
        path = tmp_path / "module.py"
        source = f"from metricfit.games._jit import kernel\n@kernel\ndef answer():\n    return {result}\n"
        if not path.exists() or path.read_text() != source:
            path.write_text(source)
        return runpy.run_path(str(path), run_name="builtins")["answer"]

    def full_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert compile_version(1)() == 1
    with monkeypatch.context() as patch:
        patch.setattr(IndexDataCacheFile, failing, full_disk)
        assert compile_version(22)() == 22
    assert compile_version(22)() == 22
    cached = compile_version(22)
    assert cached() == 22
    assert cached._compiled.stats.cache_hits
