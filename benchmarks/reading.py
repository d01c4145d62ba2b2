"""Each format through molmill and through its library alone: MOLMILL_DATA=... python benchmarks/reading.py [FORMAT ...]

The library alone gives every frame's elements, positions and cell as arrays. molmill is timed twice: streaming parsed
records, which is the same job, and in `molmill.read`, which also checks every structure and joins them into one batch.
"""

import io
import sys
import tarfile
import tempfile
import tracemalloc
import warnings
from pathlib import Path

import ase.io
import gemmi
import gsd.hoomd
import MDAnalysis
import numpy as np
from measure import data, timed

import molmill
from molmill.formats.options import ReadOptions
from molmill.inputs.frames import frames, parse_frame

FRAMES = 10_000
WATER = {"topology": str(data("trajectories/water-topology.xyz"))}


def with_ase(kind):
    return lambda path: ase.io.read(path, ":", kind)


def with_mdanalysis(path):
    for step in MDAnalysis.Universe(WATER["topology"], path).trajectory:
        _ = step.positions.copy(), step.triclinic_dimensions


def with_gsd(path):
    for step in gsd.hoomd.open(path):
        _ = step.particles.typeid, step.particles.position, step.configuration.box


def with_numpy(path):
    with np.load(path) as arrays:
        list(zip(arrays["R"], arrays["E"], arrays["F"], strict=True))


def crystals_with_gemmi(path):
    for block in gemmi.cif.read(path):
        crystal = gemmi.make_small_structure_from_block(block)
        sites = crystal.get_all_unit_cell_sites()
        _ = np.array([site.element.atomic_number for site in sites])
        _ = np.array([site.fract.tolist() for site in sites]) @ np.array(crystal.cell.orth.mat).T


def models_with_gemmi(path):
    sites = gemmi.FlatStructure(gemmi.read_pdb(path))
    _ = np.array(sites.elements), np.array(sites.pos)


def repeated(name, start, stop, times):
    """A real output with its part from the first `start` to the last `stop` repeated, as in a longer run."""

    def write(path):
        text = data(f"codes/{name}").read_text()
        first, last = (text.rfind("\n", 0, place) + 1 for place in (text.index(start), text.rindex(stop)))
        path.write_text(text[:first] + text[first:last] * times + text[last:])

    return write


def write_water(path, count=FRAMES):
    universe = MDAnalysis.Universe(WATER["topology"], data("trajectories/water.dcd"), in_memory=True)
    with MDAnalysis.Writer(str(path), len(universe.atoms)) as writer:
        for frame in range(count):
            universe.trajectory[frame % 100]
            writer.write(universe.atoms)


def write_gsd(path, count=FRAMES):
    water = molmill.read(data("trajectories/water.dcd"), **WATER)
    frame = gsd.hoomd.Frame()
    frame.configuration.box, frame.particles.types = [15, 15, 15, 0, 0, 0], ["H", "O"]
    frame.particles.N, frame.particles.typeid = water.sizes[0], water[0].numbers == 8
    with gsd.hoomd.open(path, "w") as file:
        for step in range(count):
            frame.particles.position = water[step % 100].positions
            file.append(frame)


def write_npz(path, count=FRAMES):
    s = molmill.read(data("forces/acetylacetone/train_300K.xyz"))[np.arange(count) % 500]
    by_frame = {"R": s.positions.reshape(count, -1, 3), "F": s.atom_vector_fields["forces"].reshape(count, -1, 3)}
    np.savez_compressed(path, z=s[0].numbers, E=s.fields["energy"], **by_frame)


def write_perovskites(path):
    with tarfile.open(data("crystals/perovskites.tar.xz")) as tar:
        texts = [tar.extractfile(entry).read().decode() for entry in tar if entry.isfile()]
    path.write_text("".join(text.replace("data_", f"data_{number}") for number, text in enumerate(texts)))


def write_organic_crystals(path):
    text = data("wild/cod_1544173.cif").read_text()
    path.write_text("".join(text.replace("\ndata_", f"\ndata_{number}") for number in range(300)))


def write_models(path):
    text = io.StringIO()
    ase.io.write(text, molmill.read(data("trajectories/lysozyme.gro")).to_ase()[0], "proteindatabank")
    cell, _, *atoms, _ = text.getvalue().splitlines(keepends=True)
    path.write_text(cell + "".join(f"MODEL {model:8}\n{''.join(atoms)}ENDMDL\n" for model in range(1, 101)))


def copy_of_solvated(path):
    path.write_bytes(data("trajectories/solvated.lmp").read_bytes())


# By file name: how the input is made, the library alone, and molmill's options.
CASES = {
    "OUTCAR": (repeated("OUTCAR", "Iteration", "LOOP+", 100), with_ase("vasp-out"), {}),
    "vasprun.xml": (repeated("vasprun.xml", "<calculation>", "finalpos", 100), with_ase("vasp-xml"), {}),
    "espresso.out": (repeated("espresso.out", "Program PWSCF", "=-----", 100), with_ase("espresso-out"), {}),
    "gaussian.log": (repeated("gaussian_opt.log", "Input orient", "Input orient", 20), with_ase("gaussian-out"), {}),
    "orca.out": (repeated("orca_opt.out", "CYCLE   1", "CYCLE   3", 20), with_ase("orca-output"), {}),
    "solvated.lmp": (copy_of_solvated, with_ase("lammps-data"), {"types": {1: "C", 4: "Cl", 8: "Li"}}),
    "water.xtc": (write_water, with_mdanalysis, WATER),
    "water.trr": (write_water, with_mdanalysis, WATER),
    "water.dcd": (write_water, with_mdanalysis, WATER),
    "water.gsd": (write_gsd, with_gsd, {"length_unit": "angstrom"}),
    "md17.npz": (write_npz, with_numpy, {}),
    "perovskites.cif": (write_perovskites, crystals_with_gemmi, {}),
    "organic.cif": (write_organic_crystals, crystals_with_gemmi, {}),
    "lysozyme.pdb": (write_models, models_with_gemmi, {}),
}


def stream(path, options):
    reading = ReadOptions(**options)
    causes = [cause for _, frame in frames(path, reading) if (cause := parse_frame(frame, reading)[1])]
    assert not causes, causes[0]


def peak_bytes(path, options):
    tracemalloc.start()
    stream(path, options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def compare(folder, name):
    write, library, options = CASES[name]
    write(path := folder / name)
    alone = timed(lambda: library(str(path)), 3)[0]
    records = timed(lambda: stream(path, options), 3)[0]
    checked, structures = timed(lambda: molmill.read(path, **options))
    line = f"{name:16} {len(structures):6,} structures: library {alone:.3f} s, records {records:.3f} s"
    line += f" ({records / alone:.2f}), read {checked:.3f} s ({checked / alone:.2f})"
    if len(structures) == FRAMES:
        write(short := folder / f"short-{name}", FRAMES // 10)
        line += (
            f"; peak {peak_bytes(path, options) / 1e6:.2f} MB, or {peak_bytes(short, options) / 1e6:.2f} for a tenth"
        )
    print(line, flush=True)


warnings.simplefilter("ignore")
with tempfile.TemporaryDirectory() as scratch:
    for case in CASES:
        if not sys.argv[1:] or any(word in case for word in sys.argv[1:]):
            compare(Path(scratch), case)
