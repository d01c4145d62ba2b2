import ast
import re
import subprocess
import sys

from runs import ROOT

SOURCE = ROOT / "src/molmill"
# A package imports only from the lines above its own.
LAYERS = [
    "errors elements formulas kernels decisions rejections display",
    "gpus lanes",
    "record sections",
    "units",
    "structures",
    "quantities",
    "storage targets",
    "descriptors",
    "chemistry",
    "formats training",
    "inputs models",
    "study parallel",
    "runtime",
    "planning report calculator",
    "stages",
    "cli",
]
HOMES = {"mpi4py": "parallel", "openbabel": "chemistry", "rdkit": "chemistry"}


def imports(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    named = [f"{node.module}.{name.name}" for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names]
    return named + [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]


def test_imports_point_one_way():
    depths = {name: depth for depth, layer in enumerate(LAYERS) for name in layer.split()}
    files = [file for file in SOURCE.rglob("*.py") if file.parent != SOURCE or not file.name.startswith("__")]
    assert len(files) > 100
    for file in files:
        package = file.relative_to(SOURCE).parts[0].removesuffix(".py")
        for library, part, *_ in (f"{name}.".split(".") for name in imports(file)):
            assert library != "molmill" or part == package or depths[part] < depths[package], (file, part)
            assert HOMES.get(library, package) == package, (file, library)
            assert (package, library) != ("descriptors", "pathlib"), file


def test_a_dry_run_needs_no_mpi_and_nothing_heavy(tmp_path):
    code = "import atexit, sys, molmill.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    command = [sys.executable, "-c", code, "run", "demo", "--dry-run"]
    words = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    assert "molmill.planning.planner" in words and not {"mpi4py", "torch", "numba", "openbabel", "snakemake"} & set(
        words
    )
    assert not list(tmp_path.iterdir())


def test_only_the_seams_use_what_a_library_does_not_promise_to_keep():
    seams = {
        r"llvmlite|numba\.(core|cpython|extending|np)": "lanes.py",
        r"torch\.optim|torch(\.\w+)*\._(?!_version__)": "optimisers.py",
        r"\bworkflow\.(?!rules)\w+": "snakemake_internals.py",
    }
    for pattern, seam in seams.items():
        assert {file.name for file in SOURCE.rglob("*.py") if re.search(pattern, file.read_text())} == {seam}, pattern


def test_no_code_outside_a_kinds_package_compares_with_its_name():
    for file in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Compare) and "kind" in ast.unparse(node.left):
                constants = {part.value for part in ast.walk(node) if isinstance(part, ast.Constant)}
                assert not constants & {"forest", "coulomb", "graph"}, (file, node.lineno)
