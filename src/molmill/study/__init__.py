"""The study file, validated."""

from molmill.study.loading import BUNDLED, SNAKEMAKE_MODULE, WORKFLOW, build_study, load_study
from molmill.study.schema import Study

__all__ = ["BUNDLED", "SNAKEMAKE_MODULE", "WORKFLOW", "Study", "build_study", "load_study"]
