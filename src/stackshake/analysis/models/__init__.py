"""Models of the standard library's functions. Importing this adds them to `library.MODELS`."""

from stackshake.analysis.models import builders, decorators, installation, objects

__all__ = ["builders", "decorators", "installation", "objects"]
