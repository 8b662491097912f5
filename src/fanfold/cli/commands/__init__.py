"""One module for each command: its options, and little else."""
