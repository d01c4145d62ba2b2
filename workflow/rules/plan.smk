# The plan behind the rules. Each job declares only its manifest, as Snakemake deletes a failed job's outputs.

from molmill.stages import VERSIONS
from molmill.planning.snakefile import Rules

STUDY = Rules(workflow, config)


def everything(wildcards):
    return STUDY.manifests(STUDY.plan.jobs)


def needs(stage):
    return lambda wildcards: STUDY.manifests(STUDY.plan.jobs[f"{stage}/{wildcards.name}"].needs.values())


def key(stage):
    return lambda wildcards: STUDY.plan.jobs[f"{stage}/{wildcards.name}"].key


def all_local_cores(wildcards):
    return workflow.cores if workflow.local_exec else 1
