"""Where the templates, probes and default matrix are: inside an installed wheel, or at a checkout's top."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
IMAGES = ROOT / "images"
PROBES = ROOT / "probes"
MATRIX = ROOT / "matrix.yaml"
