"""The work of the commands that need more than one of the packages below. Nothing here prints."""
