"""Propagators and what is measured from them."""
