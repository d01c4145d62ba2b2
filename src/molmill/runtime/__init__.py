"""How a job runs: its ranks, its tasks, its status and its failures."""
