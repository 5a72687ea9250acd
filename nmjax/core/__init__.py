"""What every other package shares: problems, params as flat vectors, statuses and checks."""
