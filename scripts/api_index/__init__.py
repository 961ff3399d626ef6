"""What scripts/build_api_index.py reads from wheels. None of their code is run."""

import sys

from stackshake.util.resources import PROBES

sys.path.append(str(PROBES))  # the reader of source that the probes use too
