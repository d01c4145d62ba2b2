"""The study file, validated."""

from molmill.study.loading import BUNDLED, WORKFLOW, build_study, load_study
from molmill.study.schema import Study

__all__ = ["BUNDLED", "WORKFLOW", "Study", "build_study", "load_study"]
