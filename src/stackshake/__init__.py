"""Find out whether torch, vLLM, NCCL and HCCL stacks handshake.

The names in `__all__` are the Python API, which docs/api.md describes. Each is imported at its first use.
"""

import sys

from stackshake import _compat

__version__ = "0.1.0"
__all__: list[str] = []

sys.meta_path.insert(0, _compat.Finder())
