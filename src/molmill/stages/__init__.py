"""One module for each rule of the workflow. `python -m molmill.stages JOB` runs one job without Snakemake."""

# Raise a stage's version when its results change, and what it stored is made again.
VERSIONS = {
    "ingest": 1,
    "label": 1,
    "relax": 1,
    "screen": 1,
    "featurize": 1,
    "gather": 1,
    "split": 1,
    "train": 1,
    "evaluate": 1,
    "report": 1,
    "predict": 1,
}
