"""Repairing a solution whose packages agree by their metadata, and would still not import."""
