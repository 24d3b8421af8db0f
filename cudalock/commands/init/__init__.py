"""`cudalock init`: from a repository as it is to an input file that solves."""
