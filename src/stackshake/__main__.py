"""`python -m stackshake`, and `python src/stackshake` from a checkout where nothing is installed."""

import os
import sys

if __name__ == "__main__":
    if not __package__:
        # Run as a folder: its modules would shadow the standard library's, and the package is one level up.
        sys.path[0] = os.path.dirname(os.path.abspath(sys.path[0]))
    from stackshake.cli import main

    main()
