"""The public gauge field."""
