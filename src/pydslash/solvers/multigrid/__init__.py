"""Adaptive aggregation multigrid, with every level working on a whole batch of columns."""
