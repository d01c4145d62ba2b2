"""A network's fit through the workflow: stopped, damaged, and split over ranks."""

import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from runs import differences, finish, molmill_ok, processes, results, start, until, with_hook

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
