"""The README's own study and commands, and the manual's Python example, as they are printed."""

import re
import shlex

import ase.io
import pandas as pd
from runs import ROOT, molmill_ok


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readme_and_the_python_example(sample, tmp_path, monkeypatch):
    ase.io.write(tmp_path / "molecules.xyz", sample[::40].to_ase())
    ase.io.write(tmp_path / "new.xyz", sample[1:4].to_ase())
    (tmp_path / "study.yaml").write_text(blocks("README.md", "yaml")[0])
    for line in blocks("README.md", "sh")[1].splitlines():
        words = shlex.split(line, comments=True)[1:]
        molmill_ok(*words, *{"submit": ["--dry-run"], "run": ["--ranks", 1]}.get(words[0], []), cwd=tmp_path)
    assert len(pd.read_csv(tmp_path / "new.csv")) == len(sample[1:4].numbers)

    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("docs/commands.md", "python")[0], names)
    assert names["fingerprints"].shape == (len(names["charges"]), len(names["names"]))
