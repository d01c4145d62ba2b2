# molmill's rules for a user's own workflow, as a Snakemake module. docs/commands.md has an example.
from molmill.planning.snakefile import Pipeline

PIPELINE = Pipeline.in_module(workflow, config)


rule all:
    """Run every job of the study."""
    input:
        PIPELINE.all_manifests,


include: "rules/study.smk"
