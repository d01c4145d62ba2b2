"""How many ranks this machine has room for, outside a Slurm job."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil

from molmill.display import size
from molmill.errors import MolmillError

RANK_BYTES = 800 << 20  # of memory that a rank should have
MOST_DEFAULT_RANKS = 16  # a larger machine is often shared, as a login node is
SHARED_MEMORY = Path("/dev/shm")
SHARED_BYTES_PER_RANK = 6 << 20  # that MPI takes of it
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cpus() -> int:
    """Count the CPUs that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_ranks() -> tuple[int, str]:
    """Return the most ranks that every limit of this machine allows, and the tightest limit in words."""
    memory = min([psutil.virtual_memory().available, *_memory_limits()])
    limits = [
        (cpus(), "one for each CPU"),
        *((round(quota), "as many as its CPU quota") for quota in _cpu_quotas()),
        (memory // RANK_BYTES, f"as many as fit into the {size(memory)} of memory that is available"),
        (MOST_DEFAULT_RANKS, "the most that it takes without --ranks"),
    ]
    if SHARED_MEMORY.is_dir():
        limits.append((_free_shared_bytes() // SHARED_BYTES_PER_RANK, f"as many as {SHARED_MEMORY} has room for"))
    count, reason = min(limits, key=lambda limit: limit[0])
    return max(1, count), reason


def check_shared_memory(ranks: int) -> None:
    """Raise if MPI would not find the shared memory for so many ranks. It would crash without saying why."""
    needed = ranks * SHARED_BYTES_PER_RANK
    if ranks > 1 and SHARED_MEMORY.is_dir() and needed > _free_shared_bytes():
        raise MolmillError(
            f"{ranks} ranks need {size(needed)} in {SHARED_MEMORY}, which has {size(_free_shared_bytes())} free; "
            "use fewer --ranks, or give it more room, as `docker run --shm-size=1g` does"
        )


def _free_shared_bytes() -> int:
    return shutil.disk_usage(SHARED_MEMORY).free


def _cpu_quotas() -> Iterator[float]:
    """Yield each quota in CPUs, from the files of version 2 and of version 1 of Linux's control groups."""
    for folder in _control_groups():
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if words and words[0].isdigit():  # no quota is written as "max" or as -1
            yield int(words[0]) / int(words[1])


def _memory_limits() -> Iterator[int]:
    for folder in _control_groups():
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            yield from (int(word) for word in _words(folder / name) if word.isdigit())


def _control_groups() -> Iterator[Path]:
    """Yield the folder of each control group of this process and of those above it, as all their limits apply."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.is_file() else ():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        yield from (CGROUPS / controllers / group for group in (own, *own.parents))


def _words(file: Path) -> list[str]:
    return file.read_text().split() if file.is_file() else []
