"""A module for each group of commands: their options, and little else."""
