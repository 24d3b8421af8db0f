"""The formats of input files, a module for each."""
