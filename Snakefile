# snakemake [TARGET ...] --configfile study.yaml [--config out=DIR only=MODEL ranks=N]
#
# The rules are in workflow/rules. They work inside the results folder, so a target is named from there, as report.html.
from snakemake.utils import min_version

from molmill.planning.snakefile import Pipeline

min_version("9.27")

PIPELINE = Pipeline.standalone(workflow, config)


workdir: PIPELINE.folder


include: "workflow/rules/study.smk"
include: "workflow/rules/predict.smk"


rule all:
    """Run every job of the study."""
    default_target: True
    input:
        PIPELINE.all_manifests,
