import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from runs import until

from molmill import MolmillError
from molmill.storage import leases
from molmill.storage.leases import Lease, is_held


def test_a_live_holder_is_respected_and_a_killed_one_replaced(tmp_path):
    code = (
        "import sys, pathlib; from molmill.storage.leases import Lease; Lease(pathlib.Path(sys.argv[1]), ''); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdin=subprocess.PIPE) as holder:
        until(lambda: is_held(tmp_path))
        with pytest.raises(MolmillError, match=f"held by process {holder.pid}"):
            Lease(tmp_path, "held by WHO")
        holder.kill()
    lease = Lease(tmp_path, "")
    assert is_held(tmp_path)
    lease.release()
    assert not is_held(tmp_path)


def test_of_many_contenders_one_wins(tmp_path):
    gate = threading.Barrier(8)

    def contend(_):
        gate.wait()
        try:
            return Lease(tmp_path, "held")
        except MolmillError:
            return None

    for _ in range(20):
        with ThreadPoolExecutor(8) as pool:
            [winner] = filter(None, pool.map(contend, range(8)))
        winner.release()


def test_a_holder_on_another_host_lives_while_it_beats(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY", 2.0)
    (tmp_path / "1").write_text(json.dumps(["another-node", 1, 1]))
    dead = threading.Event()

    def beat():
        while not dead.wait(0.1):
            os.utime(tmp_path / "1")

    with ThreadPoolExecutor(1) as pool:
        pool.submit(beat)
        try:
            with pytest.raises(MolmillError, match="another-node"):
                Lease(tmp_path, "WHO")
        finally:
            dead.set()
    Lease(tmp_path, "").release()
    assert [file.name for file in tmp_path.iterdir()] == ["2"]


def test_a_holder_that_was_taken_for_dead_finds_out(tmp_path):
    verdicts = []
    first = Lease(tmp_path, "", verdicts.append)
    until(lambda: verdicts)
    first.file.write_text("")
    Lease(tmp_path, "").release()
    until(lambda: False in verdicts)
    first.release()
    assert verdicts[0] is True
