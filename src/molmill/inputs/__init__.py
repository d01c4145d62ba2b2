"""From a path to checked structures: finding files, streaming records, plausibility checks and tables of labels."""
