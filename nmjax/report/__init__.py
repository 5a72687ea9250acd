"""Results as users see them: `Trials` and `Study`, with their statistics, tables and plots."""
