import ast
import subprocess
import sys

from runs import ROOT

SOURCE = ROOT / "src/molmill"


def imports(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    named = [f"{node.module}.{name.name}" for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names]
    return named + [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]


def test_imports_point_one_way():
    forbidden = {
        "cli": (),
        "stages": ("molmill.cli",),
        "descriptors": ("molmill.cli", "molmill.stages", "molmill.models", "molmill.storage", "mpi4py", "pathlib"),
        "structures.py": tuple(f"molmill.{folder.name}" for folder in SOURCE.iterdir() if folder.is_dir()),
    }
    files = [file for file in SOURCE.rglob("*.py") if file.name != "__main__.py"]
    assert len(files) > 40
    for file in files:
        package = file.relative_to(SOURCE).parts[0]
        banned = forbidden.get(package, ("molmill.cli", "molmill.stages"))
        banned += ("mpi4py",) * (package != "parallel") + ("openbabel",) * (package != "chemistry")
        assert not [name for name in imports(file) if name.startswith(banned)], file


def test_a_dry_run_needs_no_mpi_and_nothing_heavy(tmp_path):
    code = "import atexit, sys, molmill.cli.main as m; atexit.register(lambda: print(*sys.modules)); m.main()"
    command = [sys.executable, "-c", code, "run", "demo", "--dry-run"]
    words = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.split()
    assert "molmill.stages.plan" in words and not {"mpi4py", "torch", "numba", "openbabel", "snakemake"} & set(words)
    assert not list(tmp_path.iterdir())
