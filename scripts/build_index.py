"""Write the index that ships with stackshake, from the real wheels on your package index.

    python scripts/build_index.py [releases] [symbols] [api] [--again PACKAGE[==VERSION]]... [--check]

    releases   pins, and the fingerprints of files that `explain` knows releases by
    symbols    what each torch offers to extensions
    api        what each framework needs of vLLM and transformers, and the routes of their servers

The first two read only the releases that they lack, and those that --again names. `api` holds each release
against all the others, which takes hours; with --again it reads only those named. No package's code is run.
With --check nothing is written, and the script fails if the shipped index differs from what it has read.
"""

import argparse
import io
import sys
import warnings
import zipfile
from pathlib import Path

from release_index import needs, releases, symbols

from stackshake.catalogue import api_index, release_index, torch_symbols
from stackshake.locking.index_client import IndexClient
from stackshake.util.files import write_atomic

PARTS = {
    "releases": (releases.build, release_index.PATH),
    "symbols": (symbols.build, torch_symbols.PATH),
    "api": (needs.build, api_index.PATH),
}


def changed_members(path: Path, content: bytes) -> list[str]:
    def checksums(archive: zipfile.ZipFile) -> set[tuple[str, int]]:
        return {(member.filename, member.CRC) for member in archive.infolist()}

    with zipfile.ZipFile(path) as shipped, zipfile.ZipFile(io.BytesIO(content)) as built:
        return sorted({name for name, _ in checksums(shipped) ^ checksums(built)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", help="by default, all")
    parser.add_argument("--again", action="append", default=[], metavar="PACKAGE[==VERSION]")
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    warnings.simplefilter("ignore")  # old sources hold invalid escapes
    client, differs = IndexClient(), False
    for name in options.parts or PARTS:
        build, path = PARTS[name]
        content = build(client, options.again)
        changed = changed_members(path, content)
        print(f"{path.name}: {len(content) / 1e3:.0f} kB, {len(changed)} members differ", *changed[:5])
        if changed and not options.check:
            write_atomic(path, content)
        differs = differs or bool(changed)
    sys.exit(1 if options.check and differs else 0)


if __name__ == "__main__":
    main()
