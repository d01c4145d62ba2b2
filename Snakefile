# snakemake --configfile study.yaml [--config out=DIR only=MODEL ranks=N]
from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/plan.smk"
include: "workflow/rules/stages.smk"


workdir: STUDY.folder


rule all:
    default_target: True
    input:
        everything,
