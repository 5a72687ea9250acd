"""Many runs: a pool of refilled lanes on each core."""
