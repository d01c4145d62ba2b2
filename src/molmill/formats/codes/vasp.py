"""VASP's OUTCAR and vasprun.xml, with each step's energy, free energy, forces and stress."""

import io
import re
from collections.abc import Iterator
from functools import partial
from typing import IO, Any, NamedTuple

from molmill.formats.codes.steps import (
    CUT_OFF,
    ELECTRONS_UNCONVERGED,
    GEOMETRY_UNCONVERGED,
    Code,
    Phrases,
    Step,
    last_number,
)
from molmill.formats.records import NOT_READ
from molmill.formats.text import marker, numbers, pieces
from molmill.record import Record, RecordError

_OPTIMISERS = (1, 2, 3)  # values of IBRION
_LEARNED_STEPS = "the steps that VASP's own machine-learned force field predicted"
_OUTCAR_START = " executed on "
# A step's number can fill its column, or overflow into asterisks.
_OUTCAR_PIECE = marker(rf"-+ Iteration *[\d*]+\( *1\)|{_OUTCAR_START}")
_ENERGY_BLOCK = re.compile(r"  FREE ENERGIE OF THE ION-ELECTRON SYSTEM(?:.*\n){5}")
_OUTCAR_END = "General timing and accounting"
_RELAXED = "reached required accuracy"
# Bands and densities of states are cut into small pieces too, so that they are never held whole.
_XML_PIECE = marker(r" *+<(?:modeling>|calculation>|eigenvalues|dos|projected|set comment)")


class _Run(NamedTuple):
    """The settings that hold for all the steps of a run."""

    charge: float  # e
    max_iterations: float  # NELM
    tolerance: float  # EDIFF, in eV

    def check_convergence(self, iterations: int, last_change: float | None) -> None:
        """Raise if a step used all its electronic iterations and its energy still changed. VASP 5 does not say so."""
        if iterations >= self.max_iterations and not (last_change is not None and abs(last_change) < self.tolerance):
            raise RecordError(f"{ELECTRONS_UNCONVERGED} within NELM={self.max_iterations:g} iterations")

    def record(self, atoms: Any) -> Record:
        """Convert a step from ASE, and give it the run's total charge."""
        record = Record.from_ase(atoms)
        record.charge = self.charge
        return record


def _outcar_setting(header: str, name: str) -> float:
    """Return a setting as VASP used it. That is stated after the echo of the input, which may give it otherwise."""
    return numbers(re.findall(rf"\n +{name} *= *([-+.\dE]+)", header)[-1:] or ["nan"])[0]


def _outcar_failure(found: Phrases) -> str | None:
    if found.counts[_OUTCAR_END] < max(1, found.counts[_OUTCAR_START]):
        return CUT_OFF
    optimises = _outcar_setting(found.start, "IBRION") in _OPTIMISERS and _outcar_setting(found.start, "NSW") > 1
    return GEOMETRY_UNCONVERGED if optimises and not found.counts[_RELAXED] else None


def _outcar_steps(stream: IO[bytes]) -> Iterator[Step]:
    """Yield the steps of each run. Several runs may have been joined into one file, each with its own atoms."""
    header, parser = "", None
    for text in pieces(stream, _OUTCAR_PIECE):
        if not header or text.startswith(_OUTCAR_START):
            header, parser = text, None
        elif energy := _ENERGY_BLOCK.search(text):
            if parser is None:
                parser, run = _outcar_run(header)
            yield Step(parser.header["natoms"], partial(_outcar_record, text, energy.end(), parser, run))


def _outcar_run(header: str) -> tuple[Any, _Run]:
    """Return ASE's parser for the steps that follow this header, and their settings."""
    from ase.io.vasp_parsers import vasp_outcar_parsers as ase

    about = ase.OutcarHeaderParser([ase.SpeciesTypes(), ase.IonsPerSpecies()]).build(header.split("\n"))
    counts = numbers(re.findall(r"ions per type =(.*)", header)[0].split())
    valences = numbers(re.findall(r"\d+\.\d\d", re.findall(r"\n +ZVAL +=(.*)", header)[-1]))
    electrons = sum(count * valence for count, valence in zip(counts, valences, strict=True))
    run = _Run(
        charge=round(electrons - _outcar_setting(header, "NELECT"), 3),
        max_iterations=_outcar_setting(header, "NELM"),
        tolerance=_outcar_setting(header, "EDIFF"),
    )
    wanted = [ase.Cell(), ase.PositionsAndForces(), ase.Stress(), ase.Energy(), ase.Magmom(), ase.Magmoms()]
    return ase.OutcarChunkParser(about, wanted), run


def _outcar_record(text: str, end: int, parser: Any, run: _Run) -> Record:
    """Convert the step whose results end at that place in its text."""
    results = text[text.rfind("Iteration", 0, end) : end]
    if "EDIFF was not reached" in results or "hard stop" in results:
        raise RecordError(ELECTRONS_UNCONVERGED)
    run.check_convergence(text.count("Iteration", 0, end), last_number(results, "total energy-change (2. order)"))
    record = run.record(parser.build(results.split("\n")))
    if "ML FREE ENERGIE" in text:
        record.tags[NOT_READ] = _LEARNED_STEPS
    return record


def _xml_setting(header: str, name: str) -> float:
    """Return a setting as VASP used it. The first of its name among the parameters is that of the ground state."""
    match = re.search(rf'name="{name}">([^<]*)', header[max(0, header.find("<parameters>")) :])
    return numbers([match[1] if match and "*" not in match[1] else "nan"])[0]


def _xml_failure(found: Phrases) -> str | None:
    """Give the cause of a failure. The file does not say if a relaxation converged, but one that did not used NSW."""
    runs = max(1, found.counts["<modeling>"])
    if found.counts["</modeling>"] < runs:
        return CUT_OFF
    used_all_steps = found.counts["<calculation>"] / runs >= _xml_setting(found.start, "NSW") > 1
    return GEOMETRY_UNCONVERGED if used_all_steps and _xml_setting(found.start, "IBRION") in _OPTIMISERS else None


def _xml_steps(stream: IO[bytes]) -> Iterator[Step]:
    """Yield the steps of each run, of which a file may hold several as an OUTCAR may."""
    header, start = "", ""
    for text in pieces(stream, _XML_PIECE):
        step, _, after = text.partition("</calculation>")
        if not header or "<modeling>" in text[:40]:
            header, start = text, ""
        elif "<calculation>" in step[:40] and step.rfind("</energy>") > step.rfind("</structure>") > 0:
            if not start:
                atoms, start, run = _xml_run(header)
            yield Step(atoms, partial(_xml_record, start, step, after, run))


def _xml_run(header: str) -> tuple[int, str, _Run]:
    """Return a run's number of atoms, the start of a document for each of its steps, and its settings."""
    atoms = header[header.index("<atominfo>") : header.index("</structure>", header.index('name="initialpos"'))]
    types = re.findall(r"<rc><c> *(\d+)</c><c>[^<]*</c><c>[^<]*</c><c>([^<]*)</c>", atoms)
    electrons = sum(int(count) * float(valence) for count, valence in types)
    run = _Run(
        charge=round(electrons - _xml_setting(header, "NELECT"), 3),
        max_iterations=_xml_setting(header, "NELM"),
        tolerance=_xml_setting(header, "EDIFF"),
    )
    # All that ASE needs of the header. The pressure is there because VASP adds a term pV to a step's energy.
    pressure = "".join(re.findall(r'<i name="PSTRESS">[^<]*</i>', header)[-1:])
    start = f"<modeling><kpoints/><parameters>{pressure}</parameters>{atoms}</structure>"
    return sum(int(count) for count, _ in types), start, run


def _xml_record(start: str, step: str, after: str, run: _Run) -> Record:
    from ase.io.vasp import read_vasp_xml

    # The iterations that follow the structure are those of a linear response, and not of the ground state.
    ground_state, tag, results = step.partition("<structure>")
    results = tag + re.sub(r"(?s)<scstep>.*?</scstep>", "", results)
    _, *iterations = ground_state.split("<scstep>")
    energies = [last_number(text.partition("</scstep>")[0], 'name="e_fr_energy">') for text in iterations[-2:]]
    known = [energy for energy in energies if energy is not None]
    run.check_convergence(len(iterations), known[1] - known[0] if len(known) == 2 else None)
    document = f"{start}<calculation><scstep>{iterations[-1]}{results}</calculation></modeling>"
    record = run.record(next(read_vasp_xml(io.StringIO(document))))
    if "<structure>" in after:
        record.tags[NOT_READ] = _LEARNED_STEPS
    return record


OUTCAR = Code("an OUTCAR", (_OUTCAR_START, _OUTCAR_END, _RELAXED), _outcar_failure, _outcar_steps)
VASPRUN = Code("a vasprun.xml", ("<modeling>", "</modeling>", "<calculation>"), _xml_failure, _xml_steps)
