"""Leases, which allow one writer at a time, also where `flock` does not reach across nodes.

A lease is a folder of numbered files, and its holder made the highest. Only one contender can create the next number,
and a holder who sees it appear has been replaced. The holder touches its file every BEAT seconds, which is its
heartbeat. On the holder's own host, its process says at once whether it lives.
"""

import json
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from molmill.errors import MolmillError
from molmill.storage.atomic import temporary_in

BEAT = 0.5  # seconds
EXPIRY = 30.0  # seconds without a beat after which a holder on another host is taken for dead
_RELEASED = 0  # as a file's time, which can be set on a full disk


@dataclass
class Holder:
    """The process that holds a lease, as another process sees it through the lease's file.

    The file's time is compared only with its own earlier values, because the clocks of two hosts differ.
    """

    file: Path
    who: str = "another process"
    certain: bool = False  # that it lives: its process was seen, or a new beat
    _beat: int | None = None
    _beat_seen_at: float = 0.0

    def alive(self) -> bool:
        """Look at the file once, and tell whether its holder may still be running.

        A holder on another host counts as alive until this object has seen no new heartbeat for EXPIRY seconds.
        """
        try:
            with self.file.open("rb") as stream:  # opening makes NFS refresh the time
                beat = os.fstat(stream.fileno()).st_mtime_ns
                text = stream.read()
            host, pid, started = json.loads(text)
        except (FileNotFoundError, ValueError):
            return False
        if beat == _RELEASED:
            return False
        self.who = f"process {pid} on {host}"
        if host == socket.gethostname():
            self.certain = _process_start_time(pid) == started
            return self.certain
        if beat != self._beat:
            self.certain = self._beat is not None  # the first look cannot tell a new beat from an old one
            self._beat = beat
            self._beat_seen_at = time.monotonic()
        return time.monotonic() - self._beat_seen_at < EXPIRY

    def wait(self, patience: float) -> bool:
        """Wait for the holder to go, and tell whether it did.

        One that certainly lives is given `patience` seconds to end. Any other is watched until it beats or expires.
        """
        deadline = time.monotonic() + patience
        while self.alive():
            if self.certain and time.monotonic() >= deadline:
                return False
            time.sleep(0.1)
        return True


def current(folder: Path) -> Holder | None:
    """Return the last process to take the lease in `folder`, alive or not, or None if none ever did."""
    numbers = _file_numbers(folder)
    return Holder(folder / str(max(numbers))) if numbers else None


def is_held(folder: Path) -> bool:
    """Tell without waiting whether the lease seems to be held. It trusts the clocks, so it is only for reports."""
    holder = current(folder)
    if holder is None or not holder.alive():
        return False
    return holder.certain or time.time() - holder.file.stat().st_mtime < EXPIRY


class Lease:
    """The sole right to write, which is taken on construction and kept by a heartbeat until `release`.

    If a living process holds it, `MolmillError` is raised with the message `refusal`, in which WHO stands for that
    process. `on_beat` is called from the heartbeat's thread with whether the lease is still ours.
    """

    def __init__(self, folder: Path, refusal: str, on_beat: Callable[[bool], None] = lambda ours: None) -> None:
        self._ended = threading.Event()
        while not self._try_to_take(folder.absolute(), refusal):
            pass
        self._thread = threading.Thread(target=self._beat, args=[on_beat], daemon=True)
        self._thread.start()

    def _try_to_take(self, folder: Path, refusal: str) -> bool:
        """Claim the next number, and tell whether this process was the first to do so."""
        holder = current(folder)
        if holder and not holder.wait(0):
            raise MolmillError(refusal.replace("WHO", holder.who, 1))
        number = int(holder.file.name) + 1 if holder else 1
        self.file = folder / str(number)
        with suppress(FileExistsError), temporary_in(folder) as claim:
            claim.write_text(json.dumps([socket.gethostname(), os.getpid(), _process_start_time(os.getpid())]))
            os.link(claim, self.file)  # fails if another was first, and is atomic on NFS
            if max(_file_numbers(folder)) == number:
                for old in set(_file_numbers(folder)) - {number}:
                    (folder / str(old)).unlink(missing_ok=True)
                return True
        return False

    def _beat(self, on_beat: Callable[[bool], None]) -> None:
        while not self._ended.wait(BEAT):
            try:
                os.utime(self.file)
            except OSError as error:
                on_beat(not isinstance(error, FileNotFoundError))
            else:
                on_beat(True)

    def release(self) -> None:
        """Stop the heartbeat and mark the lease as free, so that the next process need not wait for it to expire."""
        self._ended.set()
        self._thread.join()
        with suppress(OSError):
            os.utime(self.file, ns=(_RELEASED, _RELEASED))


def _file_numbers(folder: Path) -> list[int]:
    return [int(file.name) for file in folder.glob("[0-9]*")]


def _process_start_time(pid: int) -> int | None:
    """Return when a process started, in hundredths of a second, or None if it has ended.

    This tells it from a later process with the same id. It is counted from boot, as the wall clock may be set.
    """
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(100 * (process.create_time() - psutil.boot_time()))
    return None
