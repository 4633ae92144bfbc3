"""Points in MATLAB files, both the classic kind and v7.3 (HDF5)."""

import io
from typing import Any

import numpy as np
import scipy.io

from cpnet.errors import UnreadableError, describe
from cpnet.media.pictures import Floats


def read_points(content: bytes, key: str) -> Floats:
    """(n, 2) x, y from the variable `key`; `a.b` is the field `b` of the structure `a`."""
    values = _read(content, key)
    if values.size and (values.ndim > 2 or values.shape[-1:] != (2,)):
        raise UnreadableError(f"{key} has the shape {values.shape}, not one row of x and y per head")
    return values.reshape(-1, 2)


def read_polygon(content: bytes) -> Floats:
    """Read the (n, 2) x, y corners of a WorldExpo'10 region of interest."""
    x, y = (_read(content, f"maskVertices{axis}Coordinates").ravel() for axis in "XY")
    if len(x) != len(y) or len(x) < 3:
        raise UnreadableError("the region of interest is not a polygon")
    return np.stack([x, y], axis=1)


def _read(content: bytes, key: str) -> Floats:
    try:
        reader = _read_hdf5 if content.startswith(b"MATLAB 7.3") or content[1:4] == b"HDF" else _read_classic
        values = np.asarray(reader(io.BytesIO(content), key.split(".")), np.float32)
    except KeyError:
        raise UnreadableError(f"the label file has no {key}") from None
    except Exception as error:  # Both readers raise many kinds.
        raise UnreadableError(f"damaged label file: {describe(error)}") from error
    if not np.isfinite(values).all():
        raise UnreadableError(f"{key} holds values that are not numbers")
    return values


def _read_classic(file: io.BytesIO, names: list[str]) -> Any:
    value = scipy.io.loadmat(file, simplify_cells=True)
    for name in names:
        if not isinstance(value, dict):
            raise KeyError(name)
        value = value[name]
    return value


def _read_hdf5(file: io.BytesIO, names: list[str]) -> Any:
    import h5py

    with h5py.File(file) as root:
        node = root
        for name in names:
            node = node[name]
            if isinstance(node, h5py.Dataset) and node.dtype == h5py.ref_dtype:
                node = root[node[()].flat[0]]
        # An empty array is stored as its dimensions, and the others column by column.
        return [] if node.attrs.get("MATLAB_empty") else node[()].T
