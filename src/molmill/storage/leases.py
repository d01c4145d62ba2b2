"""One writer at a time, also where `flock` does not reach across nodes.

A lease is a folder of numbered files, and its holder made the highest. Only one contender can create the next
number, and a holder who sees it appear has been replaced. The holder touches its file each second. On the holder's
own host, its process says at once whether it lives.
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
    """A watch on one lease file. It compares the file's time only with itself, because clocks differ."""

    file: Path
    who: str = "another process"
    certain: bool = False  # that it lives: its process was seen, or a new beat
    _beat: int | None = None
    _seen: float = 0.0

    def alive(self) -> bool:
        try:
            with self.file.open("rb") as stream:  # opening makes NFS refresh the time
                beat, text = os.fstat(stream.fileno()).st_mtime_ns, stream.read()
            host, pid, started = json.loads(text)
        except (FileNotFoundError, ValueError):
            return False
        if beat == _RELEASED:
            return False
        self.who = f"process {pid} on {host}"
        if host == socket.gethostname():
            self.certain = _start_of(pid) == started
            return self.certain
        if beat != self._beat:
            self.certain, self._beat, self._seen = self._beat is not None, beat, time.monotonic()
        return time.monotonic() - self._seen < EXPIRY

    def wait(self, patience: float) -> bool:
        """Whether the holder is gone, giving one that certainly lives `patience` seconds to end."""
        deadline = time.monotonic() + patience
        while self.alive():
            if self.certain and time.monotonic() >= deadline:
                return False
            time.sleep(0.1)
        return True


def current(folder: Path) -> Holder | None:
    numbers = _numbers(folder)
    return Holder(folder / str(max(numbers))) if numbers else None


def is_held(folder: Path) -> bool:
    """A judgement without waiting, for a report."""
    holder = current(folder)
    return bool(holder and holder.alive() and (holder.certain or time.time() - holder.file.stat().st_mtime < EXPIRY))


class Lease:
    """Take the lease or raise. `on_beat` is called from the heartbeat's thread with whether it is still ours."""

    def __init__(self, folder: Path, refusal: str, on_beat: Callable[[bool], None] = lambda ours: None) -> None:
        self._ended = threading.Event()
        while not self._take(folder.absolute(), refusal):
            pass
        self._thread = threading.Thread(target=self._beat, args=[on_beat], daemon=True)
        self._thread.start()

    def _take(self, folder: Path, refusal: str) -> bool:
        holder = current(folder)
        if holder and not holder.wait(0):
            raise MolmillError(refusal.replace("WHO", holder.who, 1))
        number = int(holder.file.name) + 1 if holder else 1
        self.file = folder / str(number)
        with suppress(FileExistsError), temporary_in(folder) as claim:
            claim.write_text(json.dumps([socket.gethostname(), os.getpid(), _start_of(os.getpid())]))
            os.link(claim, self.file)  # fails if another was first, and is atomic on NFS
            if max(_numbers(folder)) == number:
                for old in set(_numbers(folder)) - {number}:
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
        self._ended.set()
        self._thread.join()
        with suppress(OSError):
            os.utime(self.file, ns=(_RELEASED, _RELEASED))


def _numbers(folder: Path) -> list[int]:
    return [int(file.name) for file in folder.glob("[0-9]*")]


def _start_of(pid: int) -> int | None:
    """Tells a process from a later one with its number. Counted from boot, as the wall clock may be set."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return round(100 * (process.create_time() - psutil.boot_time()))
    return None
