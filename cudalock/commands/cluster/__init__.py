"""Asking and verifying the nodes of a cluster, through Slurm."""
