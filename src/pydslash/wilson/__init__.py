"""The Wilson and Wilson-clover operators."""
