"""How many ranks a machine or a Slurm job gets, and which of them get the GPUs."""

from types import SimpleNamespace

import pytest

from molmill import MolmillError
from molmill.parallel import machine
from molmill.parallel.launchers import Launch
from molmill.parallel.placement import _one_each
from molmill.parallel.slurm import Node, Share, shares_of, spread
from molmill.training.devices import Gpu


@pytest.fixture
def large_machine(tmp_path, monkeypatch):
    """128 CPUs with plenty of memory. Its control groups and its shared memory are in `tmp_path`."""
    monkeypatch.setattr(machine, "cpus", lambda: 128)
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(available=500 << 30))
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "SHARED_MEMORY", tmp_path)
    (tmp_path / "own").write_text("4:cpu,cpuacct:/docker/ab\n3:memory:/docker/ab\n0::/user.slice/session 1.scope\n")
    return tmp_path


@pytest.mark.parametrize(
    ("files", "ranks", "reason"),
    [
        ({"user.slice/cpu.max": "max 100000", "user.slice/memory.max": "max"}, 16, "without --ranks"),
        ({"user.slice/cpu.max": "400000 100000"}, 4, "CPU quota"),
        ({"cpu.max": "30000 100000"}, 1, "CPU quota"),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 3, "CPU quota"),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 16, "without --ranks"),
        ({"user.slice/session 1.scope/memory.max": str(4 << 30)}, 5, "memory"),
        ({"memory/memory.limit_in_bytes": str(2 << 30)}, 2, "memory"),
    ],
)
def test_the_default_keeps_within_the_machines_limits(large_machine, files, ranks, reason):
    for name, text in files.items():
        (large_machine / name).parent.mkdir(parents=True, exist_ok=True)
        (large_machine / name).write_text(f"{text}\n")
    launch = Launch.plan(asked=None)
    assert launch.ranks == ranks and reason in launch.in_words
    assert Launch.plan(asked=100).in_words == "100 ranks (as asked) on this machine, with 1 core each"


def test_dockers_shared_memory_lowers_the_default_and_too_many_ranks_are_told_the_cure(large_machine, monkeypatch):
    monkeypatch.setattr(machine.shutil, "disk_usage", lambda _: SimpleNamespace(free=64 << 20))
    assert Launch.plan(asked=None).launcher()[-2:] == ["-n", "10"]
    with pytest.raises(MolmillError, match="--shm-size"):
        Launch.plan(asked=12).launcher()


def test_ranks_are_spread_over_nodes_in_proportion_to_their_cores():
    nodes = [Node("small", cores=4, memory=0, gpus=0), Node("large", cores=12, memory=0, gpus=0)]
    assert [list(spread(ranks, nodes).values()) for ranks in (1, 2, 8, 16, 32)] == [
        [1],
        [1, 1],
        [2, 6],
        [4, 12],
        [8, 24],
    ]


ARRAY = """JobId=13 ArrayJobId=12 ArrayTaskId=0 JobName=molmill
     Nodes=other CPU_IDs=0-1 Mem=100 GRES=

JobId=12 ArrayJobId=12 ArrayTaskId=1 JobName=molmill
   NumNodes=3 NumCPUs=18 NumTasks=3 CPUs/Task=1 ReqB:S:C:T=0:0:*:*
     Nodes=n[1-2] CPU_IDs=0-3,8-11 Mem=2048 GRES=gpu:a100:2(IDX:0-1)
     Nodes=n7 CPU_IDs=5,7 Mem=0 GRES=gpu:1(IDX:3),gpu:1g.5gb:2(IDX:4-5)
   TresPerJob=gres/gpu:7
"""


def test_a_task_of_an_array_finds_its_own_share_and_not_its_siblings():
    assert shares_of("12", ARRAY) == [Share("n[1-2]", 8, 2 << 30, 2), Share("n7", 2, 0, 3)]


def test_no_two_ranks_get_one_gpu_however_it_is_numbered():
    a, b, c = (Gpu(0, uuid, "Card") for uuid in "abc")
    second = b._replace(number=1)
    assert _one_each([[a, second], [a, second], [a, second], [], [c]]) == {0: a, 1: second, 4: c}
    assert _one_each([[a], [b], [b]]) == {0: a, 1: b}
