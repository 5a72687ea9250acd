"""The files of a store. It knows arrays and JSON, and nothing of runs."""
