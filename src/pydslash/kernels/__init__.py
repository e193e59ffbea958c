"""The tracer, and the two back ends that run what it records."""
