"""One module or package for each rule of the workflow. Each has a `run`, which every rank of a job calls."""
