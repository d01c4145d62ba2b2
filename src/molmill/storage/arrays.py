"""Named arrays and one JSON note in an HDF5 file. Nothing in it is pickled."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np


@contextmanager
def creating(path: Path, about: dict[str, Any]) -> Iterator[h5py.File]:
    """Build the file in memory: HDF5 does not recover from a full disk, and its locks fail on some clusters."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v110", "v110"), track_order=False) as file:
        file.attrs["molmill"] = np.bytes_(json.dumps(about, sort_keys=True))
        yield file
    path.write_bytes(buffer.getbuffer())


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], about: dict[str, Any], *, packed: bool = False) -> None:
    """Equal content gives equal bytes. `packed` adds HDF5's own checksums, and compression where it pays."""
    with creating(path, about) as file:
        for name, values in arrays.items():
            options: dict[str, Any] = {}
            if packed and values.ndim and values.size:
                options["chunks"] = (min(len(values), max(1, 2**17 // values[0].size)), *values.shape[1:])
                options |= {"fletcher32": True} | (
                    {"shuffle": True, "compression": 1} if values.dtype.kind == "i" else {}
                )
            file.create_dataset(name, data=values, **options)


def read_arrays(content: bytes) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    arrays = {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not item.is_virtual and not item.external:
            arrays[name] = np.asarray(item[()])

    with h5py.File(io.BytesIO(content)) as file:
        file.visititems(collect)
        return arrays, json.loads(file.attrs["molmill"])
