"""Code that a later release refuses although its names are still there, and its edits."""
