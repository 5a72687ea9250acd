"""The entry points for many runs: `run_trials`, `compare` and `sweep`."""
