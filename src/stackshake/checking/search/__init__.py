"""The one search for a working set of versions. `check` and `upgrade` give it different goals."""
