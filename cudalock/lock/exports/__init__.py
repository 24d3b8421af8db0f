"""A lock in other tools' formats, a module for each."""
