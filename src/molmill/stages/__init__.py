"""One module for each rule of the workflow. `python -m molmill.stages JOB` runs one job without Snakemake."""

# Raise a stage's version when its results change, and what it stored is made again.
VERSIONS = {
    "ingest": 2,
    "label": 2,
    "relax": 1,
    "screen": 1,
    "featurize": 1,
    "gather": 1,
    "split": 2,
    "train": 1,
    "evaluate": 2,
    "report": 2,
    "predict": 2,
}
