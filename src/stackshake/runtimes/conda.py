"""A Python of any version, from conda-forge."""

import asyncio
import re
from pathlib import Path

from stackshake.errors import RunnerError, Untestable
from stackshake.settings import cache_folder, setting
from stackshake.util.owners import remove_matching


def install_python(version: str, arch: str, folder: Path, final_prefix: str | None = None) -> None:
    """Unpack it into `folder`, made to run from `final_prefix`. None of the packages' scripts is run."""
    import rattler
    from rattler.exceptions import SolverError

    platform = rattler.Subdir("linux-64" if arch == "x86_64" else "linux-aarch64")
    machine = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(at), rattler.BuildString("0")
        )
        for name, at in (("__glibc", "2.28"), ("__unix", "0"), ("__linux", "4.18"))
    ]

    async def install() -> None:
        records = await rattler.solve(
            [setting("CONDA_MIRROR") or "conda-forge"],
            [f"python {version}.*", "pip"],
            gateway=rattler.Gateway(cache_dir=cache_folder("conda", "index")),
            platforms=[platform, rattler.Subdir("noarch")],
            virtual_packages=machine,
        )
        await rattler.install(
            records,
            folder,
            cache_dir=cache_folder("conda", "packages"),
            platform=platform,
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix=final_prefix,
        )

    try:
        asyncio.run(install())
    except SolverError:
        raise Untestable(f"conda-forge has no Python {version} for {arch}") from None
    except Exception as error:  # rattler's errors share no other base
        raise RunnerError(
            f"cannot get Python {version} from conda-forge (STACKSHAKE_CONDA_MIRROR names a mirror): {error}"
        ) from None


def remove_downloads() -> None:
    """Remove what `install_python` has cached, which is known by the lock files that it leaves."""
    index, packages = (cache_folder() / "conda" / part for part in ("index", "packages"))
    remove_matching(index, r"[0-9a-f]{8}\.(lock|json|info\.json|jlap|shards-cache-v\d+)|shards-v\d+")
    if (packages / ".cache.lock").exists():
        unpacked = "|".join(re.escape(lock.stem) for lock in packages.glob("*.lock"))
        remove_matching(packages, rf"({unpacked})(\.lock)?")
