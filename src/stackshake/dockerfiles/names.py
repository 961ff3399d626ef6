"""The names of base images, and of what stackshake makes."""

from stackshake.accelerators import ACCELERATORS
from stackshake.accelerators.ascend import DEFAULT_CHIP
from stackshake.errors import InputError
from stackshake.locking.lockfile import Lock
from stackshake.matrix import values
from stackshake.matrix.model import Stack
from stackshake.settings import setting

LABEL = "org.stackshake"
OWNER_LABEL = "org.stackshake.owner"
REPOSITORY = "stackshake"
BASE_REPOSITORY = "stackshake-base"
PUSH_REPOSITORY = "stackshake-push"  # holds a labelled image while it is pushed
# Docker sends a name to Docker Hub unless its first part looks like a host, so the host must be given.
_HOST = r"(?:localhost(?::\d{1,5})?|[\w-]+(?:\.[\w-]+)+(?::\d{1,5})?|[\w-]+:\d{1,5})"
REMOTE_REPOSITORY = rf"(?a:(?!-){_HOST}(?:/[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*)+)"


def bootstrapped_base(python: str) -> str:
    return f"{BASE_REPOSITORY}:py{python}"


def python_base(python: str) -> str:
    return f"python:{python}-bookworm"


def usual_base(stack: Stack, lock: Lock, chip: str = DEFAULT_CHIP) -> str:
    """The stack's own base, else the vendor's image with its toolkit, else Python's."""
    accelerator, python = ACCELERATORS[stack.accelerator], lock.target.python
    toolkit = lock.cann or stack.versions.get(accelerator.toolkit or "")
    vendors = toolkit and accelerator.base_image(toolkit, stack.chip or chip, python)
    return stack.base or vendors or python_base(python)


def may_pull() -> bool:
    return setting("REGISTRY") != "none"


def through_mirror(image: str) -> str:
    """A usual base as the user's registry mirror names it."""
    prefix = setting("REGISTRY")
    if not prefix or not may_pull():
        return image
    try:
        return values.image(f"{prefix.rstrip('/')}/{image if '/' in image else f'library/{image}'}")
    except ValueError:
        raise InputError("STACKSHAKE_REGISTRY must be a prefix such as mirror.example/hub, or none") from None


def copies_of(image: str) -> list[str]:
    """The names under which a usual base is looked for, in order. A mirror replaces either registry."""
    copies = filter(None, (accelerator.copy_of_base(image) for accelerator in ACCELERATORS.values()))
    first = through_mirror(image)
    return [first, *(copy if first == image else through_mirror(copy.partition("/")[2]) for copy in copies)]
