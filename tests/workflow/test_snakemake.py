"""The rules, as users of Snakemake call them."""

import json
import re

import pandas as pd
import pytest
from runs import ROOT, differences, finish, made, molmill_ok, results, start

from molmill.runtime.jobs import STAGE_VERSIONS, Plan

pytestmark = pytest.mark.xdist_group("finished")


def snakemake(*words, cwd=ROOT, expected=0):
    code, output = finish(start(*words, program="snakemake", cwd=cwd))
    assert code == expected, output
    return output


def on(home, *words, **options):
    study = ["--configfile", home / "study.yaml", "--config", f"out={home / 'out'}", "ranks=1"]
    return snakemake(*words, *study, **options)


def edges(dot):
    """The pairs of labels that Graphviz's text joins. A job's label has its rule and then its wildcard."""
    labels = dict(re.findall(r'(\d+)\[label = "([^"]*)"', dot))
    return {(labels[first], labels[second]) for first, second in re.findall(r"(\d+) -> (\d+)", dot)}


def test_the_rule_graph_is_the_pipeline_of_the_manual(tmp_path):
    words = ["--rulegraph", "--configfile", "workflow/studies/qm9-charges.yaml", "--config", f"out={tmp_path}"]
    found = {edge for edge in edges(snakemake(*words)) if "all" not in edge}
    picture = (ROOT / "docs/rules.svg").read_text().replace("&#45;", "-")
    assert found == set(re.findall(r"<title>(\w+)-&gt;(\w+)</title>", picture))
    assert {rule for edge in found for rule in edge} == set(STAGE_VERSIONS) - {"predict"}


def test_each_rule_has_the_inputs_that_its_job_needs_and_a_log_with_content(finished):
    graph = json.loads(re.search(r"\{.*\}", on(finished, "--d3dag", "--forceall"), re.DOTALL)[0])
    rules = {node["id"]: node["value"]["rule"] for node in graph["nodes"]}
    links = [(rules[link["u"]], rules[link["v"]]) for link in graph["edges"]]
    jobs = Plan.load(finished / "out").jobs
    planned = [(jobs[need].stage, job.stage) for job in jobs.values() for need in job.needs.values()]
    assert sorted(link for link in links if link[1] not in ("all", "report")) == sorted(
        link for link in planned if link[1] != "report"
    )
    declared = re.findall(r"log: (\S+)", on(finished, "--forceall", "--dry-run"))
    assert len(declared) == len(jobs) and all("made" in (finished / "out" / log).read_text() for log in declared)


def test_the_linter_asks_only_for_conda_environments(tmp_path):
    """The rules run in the environment in which molmill is installed."""
    findings = snakemake("--lint", "--directory", tmp_path, expected=1)
    assert set(re.findall(r"\* (.*):", findings)) == {"Specify a conda environment or container for each rule."}


def test_a_target_heals_a_lost_shard_and_leaves_the_other_model_alone(finished, copy):
    (copy / "out/descriptors/coulomb/part-000002.parquet").unlink()
    listed = on(copy, "report.html", "--dry-run")
    assert "rule featurize" in listed and "rule ingest" not in listed and not made(copy / "out")
    on(copy, "models/net/metrics.csv")
    declared = {f"models/net/{name}" for name in ("model.h5", "metrics.csv", "predictions.parquet")}
    assert {path for _, path in made(copy / "out")} == {"descriptors/coulomb/part-000002.parquet", *declared}
    assert not differences(results(finished / "out"), results(copy / "out"))


def test_a_forced_rule_does_its_work_again_once(finished, copy):
    on(copy, "report.html", "--forcerun", "train")
    redone = {path for _, path in made(copy / "out")}
    pieces = {str(file.relative_to(copy / "out")) for file in copy.glob("out/.molmill/fits/[cn]*/*")}
    assert len(pieces) == 6 and pieces < redone and "report.html" in redone
    assert not [path for path in redone if path.startswith(("training/", ".molmill/predictions"))]
    assert not differences(results(finished / "out"), results(copy / "out"))
    assert "waiting" not in molmill_ok("status", copy / "out") and "Nothing to be done" in on(copy)


def test_a_users_file_is_not_removed_as_a_declared_output(copy):
    (copy / "out/.molmill/receipts/report.html.json").unlink()
    (copy / "out/report.html").write_text("mine")
    assert "report.html is not molmill's" in on(copy, "--forceall", expected=1)
    assert (copy / "out/report.html").read_text() == "mine"


def test_a_users_own_workflow_hangs_a_rule_on_a_models_metrics(copy):
    (copy / "out").rename(copy / "results")
    (copy / "results/models/charges/metrics.csv").unlink()
    [example] = re.findall(r"```snakemake\n(.*?)```", (ROOT / "docs/commands.md").read_text(), re.DOTALL)
    (copy / "Snakefile").write_text(example)
    snakemake("--cores", 1, cwd=copy)
    metrics = pd.read_csv(copy / "results/models/charges/metrics.csv")
    assert (copy / "worst.txt").read_text().split(",")[2] == metrics["group"][metrics["mae"].idxmax()]
    assert "on 1 rank " in (copy / "results/logs/evaluate-charges.log").read_text()
