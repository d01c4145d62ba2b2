"""A trained MACE in the peers' environment: mace_steps.py MODEL FRAMES [STEPS]. It prints one line of JSON.

With STEPS it times so many steps of dynamics from the first frame. Otherwise it gives its force error on the frames.
"""

import json
import sys
import time

import ase.io
import numpy as np
from ase import units
from ase.md.verlet import VelocityVerlet
from mace.calculators import MACECalculator

calculator = MACECalculator(sys.argv[1], device="cpu", default_dtype="float32")
frames = ase.io.read(sys.argv[2], ":")
if len(sys.argv) > 3:
    frames[0].calc, steps = calculator, int(sys.argv[3])
    dynamics = VelocityVerlet(frames[0], units.fs)
    dynamics.run(3)  # TorchScript optimises during its first calls
    started = time.perf_counter()
    dynamics.run(steps)
    print(json.dumps((time.perf_counter() - started) / steps))
else:
    errors = [calculator.get_forces(frame.copy()) - frame.get_forces() for frame in frames]
    print(json.dumps(1000 * float(np.sqrt(np.square(np.vstack(errors)).mean()))))
