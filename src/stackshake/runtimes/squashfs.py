"""Writing an image's tar stream to a squashfs file."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from stackshake.errors import InputError, RunnerError

# Every kernel reads gzip. The others are much quicker to write.
_COMPRESSIONS = {
    "gzip": ("-comp", "gzip", "-Xcompression-level", "1"),
    "zstd": ("-comp", "zstd", "-Xcompression-level", "1"),
    "lz4": ("-comp", "lz4"),
}
_OPTIONS = ("-tar", "-quiet", "-no-progress", "-no-xattrs", "-mem", "256M")
# mksquashfs 4.7 can damage a file in its handling of holes and of duplicates, and still exit with 0.
_OPTIONS_OFF = ("-no-sparse", "-no-duplicates")


def compression_of(settings: Mapping[str, str]) -> Sequence[str]:
    """The options of mksquashfs that the user's settings ask for."""
    if (name := settings.get("compression", "gzip")) not in _COMPRESSIONS:
        raise InputError(f"--set compression takes {', '.join(_COMPRESSIONS)}, not {name!r}")
    return _COMPRESSIONS[name]


def write_squashfs(tar: Iterable[bytes], target: Path, compression: Sequence[str]) -> None:
    """Write the file and read it back, as a damaged library in it would look like a fault of the stack."""
    for program in ("mksquashfs", "unsquashfs"):
        if not shutil.which(program):
            raise RunnerError(f"writing an image to a file needs {program}, of squashfs-tools 4.5 or later")
    if said := _failure_of(["mksquashfs", "-", str(target), *_OPTIONS, *_OPTIONS_OFF, *compression], tar):
        raise RunnerError(f"mksquashfs (4.5 or later is needed) fails: {said}")
    if said := _failure_of(["unsquashfs", "-no-progress", "-pf", "/dev/stdout", str(target)]):
        raise RunnerError(f"mksquashfs wrote a file that cannot be read; try another release of it: {said}")


def _failure_of(command: list[str], given: Iterable[bytes] = ()) -> str:
    """The last words of a command that fails, or nothing."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=log)
        try:
            assert process.stdin
            with suppress(BrokenPipeError), process.stdin as pipe:
                for chunk in given:
                    pipe.write(chunk)
            if not (code := process.wait()):
                return ""
            log.seek(0)
            return " ".join(log.read()[-400:].decode(errors="replace").split()) or f"exit code {code}"
        finally:
            process.kill()
            process.wait()
