"""A run: lock, build, probe and record each selected cell."""
