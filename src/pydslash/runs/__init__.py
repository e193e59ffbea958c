"""Declared measurements over ensembles: run files, their tasks, and their results."""
