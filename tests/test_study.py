import re
from pathlib import Path

import pytest
from runs import SAMPLE, write_study

from molmill import MolmillError
from molmill.cli.running import StudyRun
from molmill.parallel.wishes import Wishes
from molmill.planning.planner import make_plan
from molmill.study import BUNDLED, load_study

FOREST = {"kind": "forest", "targets": ["gasteiger"]}
NOWHERE = Path("no-such-results")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("sed=1", 'unknown key "sed"; did you mean "seed"?'),
        ("models.m.tres=1", 'models.m: unknown key "tres"; did you mean "trees"?'),
        ("models.m.trees=0", "models.m.trees: Input should be greater than 0, not '0'"),
        ("models.m.kind=svm", "models.m.kind: must be graph, forest or coulomb"),
        ("models.m.select=505", "only 504 fingerprints"),
        ("models.m.inputs=[coulomb]", '"coulomb" is not a descriptor with a row for each atom'),
        ("models.m.geometry=dft", 'a geometry is input, mmff, gaff, not "dft"'),
        ("models.m.select=[q4]", '"q4" is not the name of a fingerprint'),
        ("models.m.targets=[Mulliken]", 'models.m.targets: the data has no field "Mulliken"'),
        ("models.m.targets=[resp]", "the choices are: mulliken, gasteiger"),
        ("models.m.targets=[homo]", "given per structure; learn it with kind: coulomb or graph"),
        ("models.m.report_units={homo: meV}", '"homo" is not one of its targets'),
        ("models={../m: {kind: forest, targets: [q]}}", "becomes a folder"),
        ("split={test: 0.2, folds: 5}", "give one of"),
        ("split={tested: 1}", "it needs field"),
        ("split={latest: year, folds: 5}", "latest goes only with test"),
        ("split.group=scafold", 'split.group: the data has no field "scafold"'),
        ("models.m={kind: graph, targets: [homo], geometry: [mmff, gaff]}", "list input and one force field"),
        ("split.test=1.5", "a share below 1"),
        ("split.field=set", 'split.field: the data has no field "set"'),
        ("data.path=nowhere.xyz", "nowhere.xyz: no such file or folder"),
        ("data.exclude=nowhere.txt", "nowhere.txt: no such file"),
        ("steinhardt.cutoffs=[20]", "a cutoff must lie between"),
        ("seed", "write KEY=VALUE"),
        ("seed=[", "not valid YAML"),
    ],
)
def test_a_fault_is_one_message_before_any_job(tmp_path, setting, message):
    path = write_study(tmp_path, {"data": {"path": str(SAMPLE)}, "models": {"m": FOREST}})
    with pytest.raises(MolmillError, match=re.escape(message)):
        StudyRun(load_study(str(path), [setting]), tmp_path / "out", Wishes(), [], False).plan()


def test_a_key_given_twice_is_refused(tmp_path):
    (tmp_path / "study.yaml").write_text("seed: 1\nseed: 2\n")
    with pytest.raises(MolmillError, match='"seed" is given twice'):
        load_study(str(tmp_path / "study.yaml"))


def test_paths_are_relative_to_the_file_and_settings_to_the_prompt(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    write_study(tmp_path / "sub", {"data": {"path": "a.xyz"}, "models": {"m": FOREST}})
    monkeypatch.chdir(tmp_path)
    assert load_study("sub/study.yaml").data.path == str(tmp_path / "sub/a.xyz")
    assert load_study("sub/study.yaml", ["data.path=b.xyz"]).data.path == str(tmp_path / "b.xyz")


def test_a_setting_changes_one_model_and_replaces_the_way_to_split():
    study = load_study("qm7b", ["split.folds=3", "models.coulomb.epochs=5"])
    assert study.split.model_dump(exclude_none=True) == {"folds": 3, "group": "bonds"}
    assert [model.epochs for model in study.models.values()][:2] == [5, None]


@pytest.mark.parametrize("name", BUNDLED)
def test_a_job_is_the_same_whichever_models_are_asked_for(name):
    study = load_study(name)
    everything = make_plan(study, NOWHERE, list(study.models)).jobs
    for model in study.models:
        alone = make_plan(study, NOWHERE, [model]).jobs
        assert all(job == everything[job.id] for job in alone.values() if job.stage != "report")


def test_the_papers_studies_share_work_and_skip_the_optional_model():
    jobs = make_plan(load_study("qm9-charges"), NOWHERE).jobs
    assert sum(job.stage == "screen" for job in jobs.values()) == 1
    assert jobs["evaluate/gaff-to-dft"].needs["fits"] == "train/gaff"
    assert "train/coulomb-paper" not in make_plan(load_study("qm7b"), NOWHERE).jobs


@pytest.mark.parametrize(
    ("setting", "changed"),
    [
        ("models.screened.trees=9", {"train/screened", "evaluate/screened"}),
        ("models.screened.select=9", {"gather/screened", "train/screened", "evaluate/screened"}),
        ("screen.trees=9", {"screen/steinhardt", "gather/screened", "train/screened", "evaluate/screened"}),
        ("title=Another", set()),
    ],
)
def test_a_setting_changes_exactly_the_jobs_that_depend_on_it(setting, changed):
    before, after = make_plan(load_study("demo"), NOWHERE).jobs, make_plan(load_study("demo", [setting]), NOWHERE).jobs
    assert {name for name in before if before[name].key != after[name].key} == changed | {"report/page"}
