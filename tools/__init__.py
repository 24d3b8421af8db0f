"""Maintainers' tools, which are not shipped. Run them in the checkout: `python -m tools.NAME`."""
