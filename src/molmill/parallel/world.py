"""Starting MPI in a rank."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from molmill.errors import MolmillError

_MISMATCH = """the launcher started {asked} processes, but MPI sees {size}: it does not suit the library ({library}).
Under Slurm, set MOLMILL_SRUN_MPI in the site file: pmi2 for the mpich wheel, MPICH and Intel MPI, pmix for Open MPI.
Elsewhere, set MOLMILL_MPIEXEC to the mpiexec that belongs to that library."""


def join_world(asked: int) -> Any:
    """The communicator of all the ranks, of which the launcher was asked for so many."""
    import mpi4py

    mpi4py.rc(initialize=False, finalize=True)
    from mpi4py import MPI

    if int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) > 1 and "ch4:ucx ofi" in MPI.Get_library_version():
        # Between nodes, MPICH's UCX layer sends its address with the heap that follows it, 4,096 bytes in all. Slurm
        # cuts a line at 1,024 characters, so the start fails unless enough of those are zeros, which MPICH packs.
        os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")
        os.environ.setdefault("FI_PROVIDER", "^sockets")  # that one holds a message until its sender's next MPI call
    MPI.Init_thread()
    unlink_shared_memory()
    if (size := MPI.COMM_WORLD.size) != asked:
        raise MolmillError(_MISMATCH.format(asked=asked, size=size, library=MPI.get_vendor()[0]))
    return MPI.COMM_WORLD


def unlink_shared_memory() -> None:
    """Every rank of the node has mapped MPICH's file once MPI has started. A kill would leave it behind, and under
    Slurm it is named after the job and step, so MPI could fail to start after a requeue."""
    with suppress(OSError):
        for name in set(re.findall(r"/dev/shm/mpich_shm_\w+", Path("/proc/self/maps").read_text())):
            Path(name).unlink(missing_ok=True)
