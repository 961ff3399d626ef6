from pathlib import Path

import pytest

from stackshake.inputs.read import read_path


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Writes files into an empty working folder, and reads the first or `path`."""
    monkeypatch.chdir(tmp_path)

    def read(files, path=None, **parts):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_path(Path(path or next(iter(files))), **parts)

    return read


@pytest.fixture
def summary():
    """What a file installs, sorted by name, and after it each unread thing as ?kind:name."""

    def summary(file, python=None):
        python = python or file.pythons()[0]
        lines = [str(line) for _, line in sorted(file.wanted(python).items())]
        return " ".join([*lines, *(f"?{item.kind}:{item.name}" for item in file.unread_for(python))])

    return summary
