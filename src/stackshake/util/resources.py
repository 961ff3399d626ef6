"""Where the templates, probes, default matrix and results are: in an installed wheel, or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
IMAGES = ROOT / "images"
PROBES = ROOT / "probes"
MATRIX = ROOT / "matrix.yaml"
RESULTS = ROOT / "docs/results"
