"""A network's fit through the workflow: stopped, damaged, and split over ranks."""

import re
import shutil
import signal
from unittest import mock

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
    start,
    until,
    with_hook,
)

from molmill import MolmillError
from molmill.models.coulomb.fast_recipe import Learner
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
    log = out / "logs/train-net.log"
    return [int(step) for step in re.findall(r"step (\d+)", log.read_text())] if log.exists() else []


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
    assert steps(untrained) == list(range(5))
    with mock.patch.object(Learner, "step", autospec=True, side_effect=Learner.step) as step:
        molmill_here(*words)
    assert [call.args[1] for call in step.call_args_list] == list(range(0 if damaged else 5, 12))
    assert not checkpoint.exists()
    assert not differences(results(finished / "out"), results(untrained))


def train_again(out, words, env):
    """Run a study with its training alone on ranks, and return what it prints at the end."""
    molmill_here(*words)
    shutil.rmtree(out / ".molmill/fits/net")
    shutil.rmtree(out / "logs")
    molmill_ok("-m", "molmill.stages", "train/net", program="python", env=env, cwd=out)
    return molmill_here(*words)


def test_a_fit_that_is_split_over_two_ranks_matches_one_process(finished, untrained):
    words = ["run", finished / "study.yaml", "--out", untrained, "--set", "models.net.distribute=true"]
    hook = with_hook(untrained.parent / "hook", WAIT.replace('"step", number', 'f"step {number}\\n", end=""'))
    train_again(untrained, words, hook | Wishes(ranks=2).as_environment())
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
    curve = "models.net.learning_curve={sizes: [50], repeats: 1}"
    env = with_hook(untrained.parent / "hook", PRETEND) | Wishes(3, "cuda").as_environment()
    summary = train_again(untrained, ["run", finished / "study.yaml", "--out", untrained, "--set", curve], env)
    log = (untrained / "logs/train-net.log").read_text()
    assert "devices: 2 × Pretend; rank 0 has GPU 0 (uuid-0); rank 1 has GPU 1 (uuid-1)" in log
    assert sorted(re.findall(r"rank (\d) used its GPU: (\w+)", log)) == [("0", "True"), ("1", "True"), ("2", "False")]
    assert "device: 2 × Pretend" in summary


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_asking_for_a_gpu_where_there_is_none_stops_before_any_work(finished, tmp_path):
    words = ["run", finished / "study.yaml", "--out", tmp_path / "out"]
    plan = molmill_here(*words, "--dry-run", "--device", "cpu", "--ranks", 3)
    with pytest.raises(MolmillError, match="a GPU was asked for, but"):
        molmill_here(*words, "--device", "cuda")
    assert "Networks would run on the CPU." in plan and not (tmp_path / "out").exists()
