"""Solvers for M x = b. They see operators and fields, never layouts, ranks or devices."""
