"""The choices of device, and the GPUs that the driver reports. A dry run uses this, so it does not import torch."""

import os
import shutil
import subprocess
from typing import Literal, NamedTuple, get_args

from molmill.errors import MolmillError

DeviceChoice = Literal["auto", "cpu", "cuda"]


class InstalledGpu(NamedTuple):
    """A GPU of this machine, whether or not torch can use it."""

    name: str
    driver: str  # its version


def device_choice(given: object) -> DeviceChoice:
    """Check what a user gave as the device."""
    choices: tuple[DeviceChoice, ...] = get_args(DeviceChoice)
    for choice in choices:
        if given == choice:
            return choice
    raise MolmillError(f'the device is one of {", ".join(choices)}, not "{given}"')


def installed_gpus() -> list[InstalledGpu]:
    """Ask NVIDIA's driver for this machine's GPUs. There are none if CUDA_VISIBLE_DEVICES hides them all."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if answer.returncode != 0:
        return []
    return [InstalledGpu(*line.rsplit(", ", 1)) for line in answer.stdout.splitlines()]
