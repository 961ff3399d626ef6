"""From the words of a command line to the question that `check` or `upgrade` is asked."""
