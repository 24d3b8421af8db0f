"""From a missing name, library or symbol to its cause and its remedies."""
