"""What the user asked a run to use. No result depends on it, so it reaches the jobs in their environment."""

import os
from dataclasses import dataclass

from molmill.gpus import DeviceChoice, device_choice

_RANKS, _DEVICE = "MOLMILL_RANKS", "MOLMILL_DEVICE"


@dataclass(frozen=True)
class Wishes:
    """The options `--ranks` and `--device`."""

    ranks: int | None = None
    device: DeviceChoice = "auto"

    @classmethod
    def from_environment(cls) -> "Wishes":
        """Read the wishes that this job was started with."""
        ranks = os.environ.get(_RANKS)
        return cls(int(ranks) if ranks else None, device_choice(os.environ.get(_DEVICE, "auto")))

    def as_environment(self) -> dict[str, str]:
        """Return the variables that hand them on. A default is left out."""
        variables = {_RANKS: str(self.ranks)} if self.ranks else {}
        return variables | ({_DEVICE: self.device} if self.device != "auto" else {})
