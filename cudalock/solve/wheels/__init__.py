"""Resolving wheels for one combination."""
