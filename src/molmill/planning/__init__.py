"""From a study to its jobs, before any of them starts."""
