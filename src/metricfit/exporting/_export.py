"""``export``."""

from typing import Any

from metricfit._checks import require
from metricfit.storage._atomic import PathLike, replacing


def export(model: Any, path: PathLike) -> None:
    """Write a model as one ONNX file, from raw columns to the decision. It needs only ONNX Runtime to run.

    The file is first run beside the model on 1,000 made-up rows, and is written only if their answers agree. This
    needs the extra ``onnx``.

    Parameters
    ----------
    model : estimator
        A fitted linear, kernel, boosted or automatic classifier, a ``MetricRegressor``, or such a model as the command
        line saved it.
    path : str or path-like
        A file that is already there is replaced only once the new one is complete.

    Raises
    ------
    ValueError
        If some part of the model cannot be exported. The message names that part.
    """
    for package in ("onnx", "onnxruntime"):
        require(package, "Exporting", extra="onnx")
    from metricfit.exporting._file import checked_file
    from metricfit.exporting._tensor import NotExportable

    try:
        content = checked_file(model)
    except NotExportable as error:
        raise ValueError(f"This model cannot be exported: {error}.") from None
    with replacing(path) as stream:
        stream.write(content)
