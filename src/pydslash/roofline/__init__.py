"""Where the kernels stand against what the machine can do."""
