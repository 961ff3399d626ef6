"""The names of base images, and of what stackshake makes."""

from stackshake.errors import InputError
from stackshake.locking.lockfile import Lock
from stackshake.matrix import values
from stackshake.matrix.model import Stack
from stackshake.settings import setting

LABEL = "org.stackshake"
OWNER_LABEL = "org.stackshake.owner"
REPOSITORY = "stackshake"
BASE_REPOSITORY = "stackshake-base"
DEFAULT_CHIP = "910b"


def bootstrapped_base(python: str) -> str:
    return f"{BASE_REPOSITORY}:py{python}"


def python_base(python: str) -> str:
    return f"python:{python}-bookworm"


def usual_base(stack: Stack, lock: Lock, chip: str = DEFAULT_CHIP) -> str:
    if stack.base:
        return stack.base
    if lock.cann:
        return f"ascendai/cann:{lock.cann.lower()}-{stack.chip or chip}-ubuntu22.04-py{lock.target.python}"
    return python_base(lock.target.python)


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
