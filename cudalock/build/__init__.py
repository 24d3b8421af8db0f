"""What a build needs: a Python, unpacked sources, uv's settings, and a package's metadata."""
