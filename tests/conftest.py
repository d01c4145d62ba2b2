import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings
from runs import SAMPLE, SMALL_STUDY, run_here, write_study

import molmill

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

os.environ["MOLMILL_MIRROR"] = "file:///nonexistent"  # no test may reach a public server
os.environ["MOLMILL_SITE"] = os.devnull
os.environ["OMP_NUM_THREADS"] = "1"  # the tests run side by side


SLOW_FILES = ("test_stored_results.py", "test_graph.py", "test_coulomb_network.py", "test_loop.py", "test_gpu.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest groups of tests go first, so that the two workers finish together. `make quick` skips them."""
    items.sort(key=lambda item: (item.path.name != "test_slurm.py", item.path.parent.name != "workflow"))
    for item in items:
        if item.path.parent.name == "workflow" or item.path.name in SLOW_FILES:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def sample():
    """2,000 molecules of QM9."""
    return molmill.read(SAMPLE)


@pytest.fixture(scope="session")
def data():
    if "MOLMILL_DATA" not in os.environ:
        pytest.skip("MOLMILL_DATA does not name the folder of real data sets")
    return Path(os.environ["MOLMILL_DATA"])


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small study with both kinds of model, run undisturbed in one process. Tests copy it before they change it."""
    home = tmp_path_factory.mktemp("finished")
    run_here(write_study(home, SMALL_STUDY), home / "out")
    return home


@pytest.fixture
def copy(finished, tmp_path):
    """The finished study, moved to another place with its times, and without its logs."""
    return shutil.copytree(finished, tmp_path / "moved", ignore=shutil.ignore_patterns("logs"))


@pytest.fixture
def flip():
    """Damage a file as a disk would: one bit, with its size and time as they were."""

    def flip(path):
        status, content = path.stat(), bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    return flip
