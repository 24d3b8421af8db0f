"""The start-up hooks of an environment's Python."""
