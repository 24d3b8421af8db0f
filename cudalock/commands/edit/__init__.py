"""Adding lines to input files and removing them, with comments and layout kept."""
