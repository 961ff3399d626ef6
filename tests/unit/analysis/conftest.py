"""Small made-up environments."""

import textwrap

import pytest

from stackshake.analysis.installed import open_site_folders
from stackshake.analysis.run import analyse
from stand_ins import write


@pytest.fixture
def read_code(tmp_path):
    """Reads `code` as train.py beside these files. Each top-level name is a distribution of version 2.0."""

    def read(files, code=None, roots=(), folder=None, **options):
        site = tmp_path / "site"
        for path, text in files.items():
            write(site / path, textwrap.dedent(text))
            top = path.partition("/")[0].removesuffix(".py")
            if not top.endswith(".dist-info"):
                write(site / f"{top}-2.0.dist-info/METADATA", f"Name: {top}\nVersion: 2.0\n")
        paths = []
        if code is not None:
            paths.append(tmp_path / "train.py")
            write(paths[0], textwrap.dedent(code))
        for path, text in (folder or {}).items():
            paths = [tmp_path / "project"]
            write(paths[0] / path, textwrap.dedent(text))
        return analyse(open_site_folders([site]), roots, paths, **options)

    return read
