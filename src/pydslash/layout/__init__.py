"""Lattices, and how fields on them are stored, moved and combined."""
