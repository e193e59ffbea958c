"""Ranks: how they are found, arranged in a grid, and talk to each other."""
