"""A network's fit through the workflow: stopped, damaged, and split over ranks."""

import re
import shutil
import signal

import numpy as np
import pandas as pd
import pytest
import torch
from runs import (
    ROOT,
    differences,
    finish,
    molmill_here,
    molmill_ok,
    processes,
    results,
    run_here,
    start,
    until,
    with_hook,
)

from molmill import MolmillError
from molmill.parallel.wishes import Wishes

pytestmark = pytest.mark.xdist_group("finished")

# The fit waits before its fifth step until it is told to go on, and says which steps it takes.
WAIT = """
if JOB == "train/net":
    import time
    from molmill.models.coulomb.fast_recipe import Learner
    take = Learner.step
    def step(self, number):
        print("step", number, flush=True)
        while number == 4 and "WAIT" in os.environ and not os.path.exists("../go"):
            time.sleep(0.02)
        time.sleep(0.5 * (number == 4))
        return take(self, number)
    Learner.step = step
"""


@pytest.fixture
def untrained(finished, tmp_path):
    out = shutil.copytree(finished / "out", tmp_path / "out", ignore=shutil.ignore_patterns("logs"))
    shutil.rmtree(out / ".molmill/fits/net")
    return out


def steps(out):
    """The steps of every attempt, in order."""
    logs = [log for log in (out / "logs/earlier/train-net.log", out / "logs/train-net.log") if log.exists()]
    return [int(line[5:]) for log in logs for line in log.read_text().splitlines() if line.startswith("step ")]


@pytest.mark.parametrize(("number", "damaged"), [(signal.SIGTERM, False), (signal.SIGUSR1, True)])
def test_a_signal_leaves_a_checkpoint_which_is_resumed_unless_damaged(finished, untrained, flip, number, damaged):
    hook = with_hook(untrained.parent / "hook", WAIT)
    words = ["run", finished / "study.yaml", "--out", untrained, "--ranks", 1, "--only", "net"]
    run = start(*words, env={**hook, "WAIT": "1"})
    until(lambda: 4 in steps(untrained))
    processes(untrained, "molmill.runtime.rank")[0].send_signal(number)
    (untrained.parent / "go").touch()
    assert finish(run)[0] == 128 + number
    [checkpoint] = untrained.glob(".molmill/checkpoints/net/*")
    if damaged:
        flip(checkpoint)
    molmill_ok(*words, env=hook)
    assert steps(untrained) == [*range(5), *range(0 if damaged else 5, 12)] and not checkpoint.exists()
    assert not differences(results(finished / "out"), results(untrained))


def test_a_fit_that_is_split_over_two_ranks_matches_one_process(finished, untrained):
    words = ["run", finished / "study.yaml", "--out", untrained, "--only", "net", "--set", "models.net.distribute=true"]
    molmill_ok(
        *words,
        "--ranks",
        2,
        env=with_hook(untrained.parent / "hook", WAIT.replace('"step", number', 'f"step {number}\\n", end=""')),
    )
    assert sorted(steps(untrained)) == sorted(2 * list(range(12)))
    split, alone = (pd.read_parquet(out / "models/net/predictions.parquet") for out in (untrained, finished / "out"))
    np.testing.assert_allclose(split["predicted"], alone["predicted"], rtol=0, atol=0.01)


PRETEND = f"""
sys.path.insert(0, {str(ROOT / "tests")!r})
from pretend_cuda import pretend_gpus
pretence = pretend_gpus(2)
device = pretence.__enter__()
import atexit
atexit.register(lambda: print(f"rank {{RANK}} used its GPU: {{device.operations > 0}}\\n", end=""))
"""


def test_each_gpu_trains_on_one_rank_and_the_other_ranks_leave_them_alone(finished, untrained):
    settings = ["models.net.learning_curve={sizes: [50, 100], repeats: 1}"]
    run_here(finished / "study.yaml", untrained, *settings)
    shutil.rmtree(untrained / ".molmill/fits/net")
    shutil.rmtree(untrained / "logs")
    env = with_hook(untrained.parent / "hook", PRETEND) | Wishes(3, "cuda").as_environment()
    molmill_ok("-m", "molmill.stages", "train/net", program="python", env=env, cwd=untrained)
    log = (untrained / "logs/train-net.log").read_text()
    assert "devices: 2 × Pretend; rank 0 has GPU 0 (uuid-0); rank 1 has GPU 1 (uuid-1)" in log
    assert sorted(re.findall(r"rank (\d) used its GPU: (\w+)", log)) == [("0", "True"), ("1", "True"), ("2", "False")]
    assert "device: 2 × Pretend" in molmill_here("run", finished / "study.yaml", "--out", untrained, "--set", *settings)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_asking_for_a_gpu_where_there_is_none_stops_before_any_work(finished, tmp_path):
    words = ["run", finished / "study.yaml", "--out", tmp_path / "out"]
    plan = molmill_here(*words, "--dry-run", "--device", "cpu", "--ranks", 3)
    with pytest.raises(MolmillError, match="a GPU was asked for, but"):
        molmill_here(*words, "--device", "cuda")
    assert "Networks would run on the CPU." in plan and not (tmp_path / "out").exists()
