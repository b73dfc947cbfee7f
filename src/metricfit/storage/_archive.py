"""The container of a model file: an uncompressed zip of ``model.json`` and ``.npy`` arrays.

Only numbers, text and JSON are read, and never more bytes than the file holds.
"""

import io
import json
import math
import zipfile
from typing import Any

import numpy as np

from metricfit._checks import plain
from metricfit._version import __version__
from metricfit.storage._atomic import PathLike, replacing
from metricfit.storage.migrations._versions import FORMAT_VERSION, migrate

_INDEX = "model.json"
_KINDS = "biufUMm"


class NewerFileError(ValueError):
    """The file comes from a later release."""


def write_archive(path: PathLike, content: Any) -> None:
    """Write nested dicts, lists, scalars and arrays, and objects whose ``_to_record`` returns those."""
    arrays: list[np.ndarray] = []

    def pack(value: Any) -> Any:
        value = plain(value)
        if hasattr(value, "_to_record"):
            return pack(value._to_record())
        if isinstance(value, dict) and all(isinstance(key, str) and key[:1] != "$" for key in value):
            return {key: pack(item) for key, item in value.items()}
        if isinstance(value, dict):
            return {"$pairs": pack(list(value.items()))}
        if isinstance(value, list | tuple):
            return [pack(item) for item in value]
        if isinstance(value, np.ndarray) and value.dtype.kind in _KINDS:
            arrays.append(value)
            return {"$array": f"{len(arrays) - 1}.npy"}
        if isinstance(value, np.ndarray) and value.ndim == 1:
            return {"$objects": pack(value.tolist())}
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": repr(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise TypeError(f"A model file cannot hold {value!r}; use numbers, booleans or text as labels and parameters.")

    index = {"format": "metricfit", "version": FORMAT_VERSION, "written_by": __version__, "model": pack(content)}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        # A ZipInfo has a fixed date, so the same model always gives the same bytes.
        archive.writestr(zipfile.ZipInfo(_INDEX), json.dumps(index, indent=1))
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.ascontiguousarray(array), version=(1, 0), allow_pickle=False)
    with replacing(path) as stream:
        stream.write(buffer.getbuffer())


def starts_archive(data: bytes) -> bool:
    return data.startswith(b"PK") and _INDEX.encode() in data


def _read_array(data: bytes) -> np.ndarray:
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind not in _KINDS or fortran_order:
        raise ValueError(f"it holds an array of type {dtype}")
    return np.frombuffer(data, dtype, offset=stream.tell()).reshape(shape).copy()


def read_archive(data: bytes) -> Any:
    """Return what ``write_archive`` was given, with tuples as lists, in the present version of the format."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if _INDEX not in archive.namelist():
            raise ValueError(f"it has no {_INDEX}")
        members = archive.infolist()
        if any(m.compress_type != zipfile.ZIP_STORED for m in members) or sum(m.file_size for m in members) > len(data):
            raise ValueError("it has been compressed")
        index = json.loads(archive.read(_INDEX))
        if index["format"] != "metricfit" or not isinstance(index["version"], int) or index["version"] < 1:
            raise ValueError("it is marked as another format")
        if index["version"] > FORMAT_VERSION:
            raise NewerFileError(
                f"has format version {index['version']}, but this release reads up to {FORMAT_VERSION}"
            )
        unread = {member.filename for member in members}

        def unpack(value: Any) -> Any:
            if isinstance(value, list):
                return [unpack(item) for item in value]
            if not isinstance(value, dict):
                return value
            if "$array" in value:
                unread.remove(value["$array"])
                return _read_array(archive.read(value["$array"]))
            if "$objects" in value:
                return np.fromiter(unpack(value["$objects"]), dtype=object)
            if "$pairs" in value:
                return dict(unpack(value["$pairs"]))
            if "$float" in value:
                return float(value["$float"])
            return {key: unpack(item) for key, item in value.items()}

        return migrate(unpack(index["model"]), index["version"])
