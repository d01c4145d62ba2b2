"""Small outputs of quantum chemistry codes, made up in each code's own layout.

Each is a relaxation of a hydroxide ion in two steps. Its numbers are the same in all, in the code's own units.
"""

import numpy as np
from ase.units import Bohr, GPa, Hartree, Rydberg

CELL = np.array([[6.0, 0, 0], [1.0, 7.0, 0], [0, 0, 8.0]])
POSITIONS = np.array([[[1.0, 1.0, 1.0], [1.6, 1.6, 1.5]], [[1.0, 1.0, 1.0], [1.57, 1.57, 1.5]]])
ENERGIES = np.array([-20.5, -20.75])  # eV
FORCES = np.array([[[0.5, 0.25, -0.125], [-0.5, -0.25, 0.125]], [[0.01, 0.02, 0.03], [-0.01, -0.02, -0.03]]])  # eV/Å
STRESS = np.array([[0.01, 0.004, 0.005], [0.004, 0.02, 0.006], [0.005, 0.006, 0.03]])  # eV/Å³, positive if stretched
MULLIKEN = [-1.25, 0.25]
KILOBARS = -STRESS / GPa * 10


def rows(table, form):
    """A line for each row. The form can use its number, `n` from 1 or `m` from 0, and its element's `s` or `z`."""
    atoms = [("O", 8), ("H", 1), ("", 0)]
    return "".join(form.format(*row, n=n + 1, m=n, s=atoms[n][0], z=atoms[n][1]) + "\n" for n, row in enumerate(table))


def outcar(iterations=(2, 2), relaxed=True):
    text = (
        " vasp.5.4.4.18Apr17 complex\n\n executed on LinuxIFC\n"
        + " POTCAR:    PAW_PBE O_h 06Feb2004\n POTCAR:    PAW_PBE H 15Jun2001\n" * 2
        + "   ions per type =               1   1\n   NELM   =      5;   NELMIN=  2\n   EDIFF  = 0.1E-05\n"
        + "   NSW    =      9\n   IBRION =      2\n   ZVAL   =   6.00  1.00\n   NELECT =       8.0000\n"
    )
    for step, count in enumerate(iterations):
        for iteration in range(count):
            text += f"--------- Iteration {step + 1:6}({iteration + 1:4})  ---------\n"
            text += " total energy-change (2. order) :-0.1000000E-01  (-0.1E-02)\n"
        text += "--------- aborting loop because EDIFF is reached ---------\n"
        text += "  in kB " + " ".join(f"{value:.7f}" for value in KILOBARS.ravel()[[0, 4, 8, 1, 5, 2]]) + "\n"
        text += "      direct lattice vectors\n" + rows(CELL, " {} {} {} 0 0 0")
        text += " POSITION                                       TOTAL-FORCE (eV/Angst)\n ------\n"
        text += rows(np.hstack([POSITIONS[step], FORCES[step]]), " {} {} {} {} {} {}")
        text += "  FREE ENERGIE OF THE ION-ELECTRON SYSTEM (eV)\n  ------\n"
        text += f"  free  energy   TOTEN  = {ENERGIES[step] - 0.5} eV\n\n"
        text += f"  energy  without entropy= 0.0  energy(sigma->0) = {ENERGIES[step]}\n\n"
    return text + " reached required accuracy\n" * relaxed + " General timing and accounting informations\n"


def vasprun(iterations=(2, 2), relaxed=True):
    def array(name, table):
        return f'<varray name="{name}" >\n' + rows(table, "<v> {} {} {} </v>") + "</varray>\n"

    def structure(step, name=""):
        fractions = POSITIONS[step] @ np.linalg.inv(CELL)
        crystal = f"<crystal>\n{array('basis', CELL)}</crystal>\n"
        return f"<structure{name}>\n{crystal}{array('positions', fractions)}</structure>\n"

    def energy(value):
        return f'<energy>\n<i name="e_fr_energy"> {value - 0.5} </i>\n<i name="e_0_energy"> {value} </i>\n</energy>\n'

    settings = {"NELECT": 8, "EDIFF": 1e-6, "NELM": 5, "NSW": 9 if relaxed else 2, "IBRION": 2}
    text = '<?xml version="1.0"?>\n<modeling>\n <generator>\n </generator>\n<kpoints>\n</kpoints>\n<parameters>\n'
    text += "".join(f'<i name="{name}"> {value}</i>\n' for name, value in settings.items()) + "</parameters>\n"
    text += '<atominfo>\n<array name="atoms">\n<set>\n<rc><c>O </c></rc>\n<rc><c>H </c></rc>\n</set>\n</array>\n'
    text += '<array name="atomtypes">\n<set>\n' + rows([[6], [1]], "<rc><c> 1</c><c>{s}</c><c>1</c><c>{}</c></rc>")
    text += "</set>\n</array>\n</atominfo>\n" + structure(0, ' name="initialpos" ')
    for step, count in enumerate(iterations):
        text += " <calculation>\n"
        text += "".join(f"<scstep>\n{energy(ENERGIES[step] + left)}</scstep>\n" for left in reversed(range(count)))
        text += structure(step) + array("forces", FORCES[step]) + array("stress", KILOBARS) + energy(ENERGIES[step])
        text += "  <eigenvalues>\n  </eigenvalues>\n" * step + " </calculation>\n"
    return text + "</modeling>\n"


def espresso(converged=True, relaxed=True):
    text = "     Program PWSCF v.7.2 starts on  1Jan2024\n     number of atoms/cell      =            2\n"
    text += f"     number of electrons       =         8.00\n     celldm(1)=  {1 / Bohr}\n"
    text += "     crystal axes: (cart. coord. in units of alat)\n" + rows(CELL, "   a({n}) = ( {} {} {} )")
    text += "     atomic species   valence    mass     pseudopotential\n"
    text += (
        "        Os             6.00    16.00000      O( 1.00)\n        H1             1.00     1.00000     H ( 1.00)\n"
    )
    text += "     site n.     atom                  positions (alat units)\n"
    text += rows(POSITIONS[0], "   {n}   {s}  tau( {n}) = ( {} {} {} )").replace("O ", "Os").replace("H ", "H1")
    for step in range(2):
        if step and not converged:
            return text + "     convergence NOT achieved after 100 iterations: stopping\n   JOB DONE.\n"
        text += f"!    total energy              = {ENERGIES[step] / Rydberg} Ry\n     Forces acting on atoms:\n\n"
        text += rows(FORCES[step] * Bohr / Rydberg, "     atom {n} type {n}   force = {:.9f} {:.9f} {:.9f}")
        text += "          total   stress  (Ry/bohr**3)\n" + rows(-STRESS * Bohr**3 / Rydberg, " {} {} {} 0 0 0")
        text += "     BFGS Geometry Optimization\n\n\n\n\nATOMIC_POSITIONS (angstrom)\n" + rows(
            POSITIONS[1], "{s} {} {} {}"
        )
    return text + "     The maximum number of steps has been reached.\n" * (not relaxed) + "   JOB DONE.\n"


def gaussian(converged=True, relaxed=True):
    rule = " " + "-" * 60 + "\n"

    def geometry(step):
        text = ""
        for name, positions in ("Input", POSITIONS[step]), ("Standard", POSITIONS[step] @ np.eye(3)[[1, 2, 0]]):
            text += f"{'':26}{name} orientation:\n{rule} Center Atomic Atomic Coordinates\n Number Number Type\n{rule}"
            text += rows(positions, "  {n}  {z}  0  {:.6f}  {:.6f}  {:.6f}") + rule
        return text

    text = " Entering Gaussian System, Link 0=g16\n Charge = -1 Multiplicity = 1\n"
    for step in range(2):
        text += geometry(step) + " >>>>>>>>>> Convergence criterion not met.\n" * (step and not converged)
        text += f" SCF Done:  E(RPBE1PBE) =  {ENERGIES[step] / Hartree:.10f}     A.U. after 9 cycles\n"
        if step and not converged:
            return text + " Convergence failure -- run terminated.\n Error termination via Lnk1e\n"
        text += f" Center     Atomic                   Forces (Hartrees/Bohr)\n Number Number X Y Z\n{rule}"
        text += rows(FORCES[step] * Bohr / Hartree, "  {n}  {z}  {:.9f}  {:.9f}  {:.9f}") + rule
    if not relaxed:
        return text + " Optimization stopped.\n Error termination via Lnk1e\n"
    text += " Optimization completed.\n" + geometry(1) + " Mulliken charges:\n               1\n"
    text += rows(np.c_[MULLIKEN], "     {n}  {s}   {}") + " Sum of Mulliken charges =  -1.00000\n"
    text += " Mulliken charges with hydrogens summed into heavy atoms:\n               1\n     1  O   -1.000000\n"
    return text + " Normal termination of Gaussian 16\n"


def orca(converged=True, relaxed=True):
    text = "   * O   R   C   A *\n"
    for step in range(2):
        text += (
            "CARTESIAN COORDINATES (ANGSTROEM)\n-----\n" + rows(POSITIONS[step], "  {s}  {:.6f} {:.6f} {:.6f}") + "\n"
        )
        if not step:
            text += " Total Charge           Charge          ....   -1\n"
            text += " Multiplicity           Mult            ....    1\n"
        elif not converged:
            return text + "   *  SCF NOT CONVERGED AFTER 125 CYCLES  *\nORCA finished by error termination in SCF\n"
        else:
            text += "MULLIKEN ATOMIC CHARGES\n-----\n" + rows(np.c_[MULLIKEN], "   {m} {s} :   {}") + "\n"
        text += f"FINAL SINGLE POINT ENERGY      {ENERGIES[step] / Hartree:.12f}\n"
        gradient = -FORCES[step] * Bohr / Hartree
        if step:
            text += "The final MP2 gradient\n" + rows(gradient, "  {m}:  {:.9f}  {:.9f}  {:.9f}") + "\n"
        else:
            text += "CARTESIAN GRADIENT\n-----\n\n" + rows(gradient, "   {n}   {s}   :  {:.9f}  {:.9f}  {:.9f}") + "\n"
    text += "The optimization did not converge but reached the maximum number of\n" * (not relaxed)
    return text + "   ****ORCA TERMINATED NORMALLY****\n"


OUTPUTS = {"OUTCAR": outcar, "vasprun.xml": vasprun, "pw.out": espresso, "g.log": gaussian, "orca.out": orca}
