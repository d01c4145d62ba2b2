"""Potentials on acetylacetone, silicon and molybdenum: their errors, their dynamics, and their speed beside MACE.

MOLMILL_DATA=FOLDER python benchmarks/potential.py errors EFFORT SEEDS [SYSTEM ...] [--keep FOLDER]
MOLMILL_DATA=FOLDER python benchmarks/potential.py dynamics SYSTEM MODEL
make .venv-peers/installed && MOLMILL_DATA=FOLDER python benchmarks/potential.py step SILICON_MODEL
make .venv-peers/installed && MOLMILL_DATA=FOLDER python benchmarks/potential.py mace
"""

import argparse
import json
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import ase.io
import numpy as np
import yaml
from ase import units
from ase.build import bulk
from ase.md.langevin import Langevin
from ase.md.velocitydistribution import Stationary
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import build_neighbor_list
from measure import MOLMILL, PEERS, ROOT, data, run, timed
from scipy.sparse.csgraph import connected_components

import molmill

SYSTEMS = {  # the training file, and then the test files
    "acetylacetone": [f"acetylacetone/{name}.xyz" for name in ("train_300K", "test_MD_300K", "test_MD_600K")],
    "silicon": ["mlearn/Si_train.xyz", "mlearn/Si_test.xyz"],
    "molybdenum": ["mlearn/Mo_train.xyz", "mlearn/Mo_test.xyz"],
}
# The model of MACE's own tutorial, with its recommended training, in float32, which is the faster.
MACE_OPTIONS = (
    "--model=MACE --hidden_irreps=128x0e+128x1o --r_max=5.0 --batch_size=5 --ema --ema_decay=0.99 --amsgrad "
    "--valid_fraction=0.05 --E0s=average --energy_key=energy --forces_key=forces --default_dtype=float32 "
    "--device=cpu --seed=0 --name=peer --restart_latest --plot=False"
)
MACE_SECONDS = 1800


def files(system):
    return [data(f"forces/{name}") for name in SYSTEMS[system]]


def train(system, effort, seed, folder):
    """Run a study as a user would. Return the seconds that the whole command took, and the model."""
    training, test, *_ = files(system)
    targets = ["energy", "forces"] + ["stress"] * (system != "acetylacetone")
    models = {"potential": {"kind": "graph", "targets": targets, "effort": effort}}
    out = Path(folder, f"{system}-{effort}-{seed}")
    study = {"data": {"path": str(training), "test": str(test)}, "seed": seed, "models": models}
    out.with_suffix(".yaml").write_text(yaml.safe_dump(study))
    seconds = run([*MOLMILL, "run", out.with_suffix(".yaml"), "--out", out], stderr=subprocess.DEVNULL)
    return seconds, molmill.load_model(out / "models/potential/model.h5")


def errors(model, file):
    """The RMSE in meV and meV/Å, which for a cell's energy is for each atom, and the share of flagged frames."""
    frames = molmill.read(file)
    assessed = model.assess(frames)
    energies = (assessed.values["energy"] - frames.fields["energy"]) / np.where(frames.periodic, frames.sizes, 1)
    forces = assessed.values["forces"] - frames.atom_vector_fields["forces"]
    return *(1000 * np.sqrt(np.square(own).mean()) for own in (energies, forces)), np.mean(assessed.flags != "")


def show_errors(options):
    for system in options.systems or SYSTEMS:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                seconds, model = train(system, options.effort, seed, options.keep or scratch)
            cells = [
                "{:.2f} meV, {:.1f} meV/Å, {:.1%} flagged".format(*errors(model, own)) for own in files(system)[1:]
            ]
            print(system, options.effort, f"seed {seed}", f"{seconds:.0f} s", *cells, sep=" | ", flush=True)


def show_dynamics(options):
    """20 ps at constant energy, after 2 ps with a thermostat. Silicon starts from the hottest training frame."""
    frames = ase.io.read(files(options.system)[0], ":")
    if options.system == "silicon":
        hottest = max(frames, key=lambda own: (own.info["config_type"] == "AIMD-NVT", own.get_potential_energy()))
        atoms, kelvin, step = hottest, 2500, 1.0
    else:
        atoms, kelvin, step = frames[0], 600, 0.5
    atoms.calc = molmill.Calculator(options.model)
    random = np.random.default_rng(0)
    thermostat = Langevin(
        atoms, step * units.fs, temperature_K=kelvin, friction=0.01 / units.fs, fixcm=False, rng=random
    )
    totals = []
    thermostat.attach(lambda: totals.append(atoms.get_total_energy()))
    thermostat.run(round(2000 / step))
    # One small molecule's energy swings widely under a thermostat, so the run is given the mean for its temperature.
    Stationary(atoms)
    kinetic = np.mean(totals[len(totals) // 4 :]) - atoms.get_potential_energy()
    atoms.set_velocities(atoms.get_velocities() * (kinetic / atoms.get_kinetic_energy()) ** 0.5)

    samples, dynamics = [], VelocityVerlet(atoms, step * units.fs)

    def sample():
        distances = atoms.get_all_distances(mic=True) + np.diag(np.full(len(atoms), np.inf))
        nearest = distances.min(axis=1)
        samples.append((atoms.get_total_energy(), atoms.get_temperature(), nearest.min(), nearest.max()))

    dynamics.attach(sample, interval=round(20 / step))
    dynamics.run(round(20_000 / step))
    totals, temperatures, shortest, longest = np.array(samples).T
    drift = 1000 * (totals[-50:].mean() - totals[:50].mean()) / len(atoms)
    print(f"{options.system} at {temperatures.mean():.0f} K drifts by {drift:.4f} meV an atom")
    print(f"Each atom's nearest neighbour stays between {shortest.min():.2f} and {longest.max():.2f} Å")
    print(f"It ends as {connected_components(build_neighbor_list(atoms).get_connectivity_matrix())[0]} fragment(s)")


def train_mace(file, folder, seconds):
    """Train until the time is up. A second call with no epochs left then saves the best checkpoint as a model."""
    command = [PEERS, "-m", "mace.cli.run_train", *MACE_OPTIONS.split(), f"--train_file={file}"]
    quietly = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "check": True}
    if seconds:
        with suppress(subprocess.TimeoutExpired):
            subprocess.run([*command, "--max_num_epochs=10000"], timeout=seconds, **quietly)
    subprocess.run([*command, "--max_num_epochs=1"], **quietly)
    return Path(folder, "peer.model")


def ask_mace(*words):
    command = [PEERS, ROOT / "benchmarks/peers/mace_steps.py", *map(str, words)]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines()[-1])


def show_step(options):
    with tempfile.TemporaryDirectory() as folder:
        atoms = bulk("Si", cubic=True).repeat(5)
        atoms.set_velocities(np.random.default_rng(0).normal(0, (units.kB * 600 / 28) ** 0.5, (len(atoms), 3)))
        ase.io.write(f"{folder}/start.extxyz", atoms)
        # A step's time does not depend on how long MACE was trained.
        ase.io.write(f"{folder}/few.xyz", ase.io.read(files("silicon")[0], ":20"))
        theirs = ask_mace(train_mace("few.xyz", folder, 0), f"{folder}/start.extxyz", 5)
    atoms.calc = molmill.Calculator(options.model)
    dynamics = VelocityVerlet(atoms, units.fs)
    dynamics.run(3)
    ours = timed(lambda: dynamics.run(100))[0] / 100
    print(
        f"A step of 1,000 silicon atoms: {1000 * ours:.0f} ms, and MACE {1000 * theirs:.0f}: {theirs / ours:.1f} times"
    )


def show_mace(options):
    training, test, _ = files("acetylacetone")
    with tempfile.TemporaryDirectory() as folder:
        theirs = ask_mace(train_mace(training, folder, options.seconds), test)
        print(f"Acetylacetone: MACE has {theirs:.1f} meV/Å after {options.seconds} s", flush=True)
        seconds, model = train("acetylacetone", "quick", 0, folder)
    print(f"effort: quick has {errors(model, test)[1]:.1f} meV/Å after {seconds:.0f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("errors")
    command.add_argument("effort")
    command.add_argument("seeds", type=lambda text: [int(seed) for seed in text.split(",")], help="as 0,1,2")
    command.add_argument("systems", nargs="*")
    command.add_argument("--keep", help="a folder for the results")
    command.set_defaults(show=show_errors)
    command = commands.add_parser("dynamics")
    command.add_argument("system", choices=["acetylacetone", "silicon"])
    command.add_argument("model")
    command.set_defaults(show=show_dynamics)
    command = commands.add_parser("step")
    command.add_argument("model")
    command.set_defaults(show=show_step)
    command = commands.add_parser("mace")
    command.add_argument("--seconds", type=int, default=MACE_SECONDS)
    command.set_defaults(show=show_mace)
    options = parser.parse_args()
    options.show(options)
