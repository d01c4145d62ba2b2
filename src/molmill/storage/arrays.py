"""Named arrays and one JSON note in an HDF5 file. Nothing in it is pickled."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_CHUNK_VALUES = 2**17  # the numbers that share one checksum in a packed file


@contextmanager
def creating(path: Path, about: dict[str, Any]) -> Iterator[h5py.File]:
    """Yield a new HDF5 file with `about` as its JSON note, and write it to `path` if the block succeeds.

    The file is built in memory, because HDF5 does not recover from a full disk and its locks fail on some clusters.
    """
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v110", "v110"), track_order=False) as file:
        file.attrs["molmill"] = np.bytes_(json.dumps(about, sort_keys=True))
        yield file
    path.write_bytes(buffer.getbuffer())


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray], about: dict[str, Any], *, packed: bool = False) -> None:
    """Write named arrays and the JSON note `about` to an HDF5 file. Equal content gives equal bytes.

    `packed` adds HDF5's own checksums, and compresses signed integers, which is where compression pays.
    """
    with creating(path, about) as file:
        for name, values in arrays.items():
            options: dict[str, Any] = {}
            if packed and values.ndim and values.size:
                rows_per_chunk = min(len(values), max(1, _CHUNK_VALUES // values[0].size))
                options["chunks"] = (rows_per_chunk, *values.shape[1:])
                options["fletcher32"] = True
                if values.dtype.kind == "i":
                    options |= {"shuffle": True, "compression": 1}
            file.create_dataset(name, data=values, **options)


def read_arrays(content: bytes) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Read the named arrays and the JSON note from the bytes of an HDF5 file.

    A dataset that refers to another file is skipped, so that nothing but these bytes is read.
    """
    arrays = {}

    def collect(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not item.is_virtual and not item.external:
            arrays[name] = np.asarray(item[()])

    with h5py.File(io.BytesIO(content)) as file:
        file.visititems(collect)
        return arrays, json.loads(file.attrs["molmill"])
