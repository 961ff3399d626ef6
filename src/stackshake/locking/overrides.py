"""Which packages of a lock may go against what others declare, because the stack or a recipe says so."""

from stackshake.catalogue import components, recipes
from stackshake.catalogue.components import COMPONENTS, TORCH_FAMILY, distribution
from stackshake.locking.lockfile import Lock
from stackshake.matrix.model import Stack
from stackshake.matrix.values import package_name


def overridden(stack: Stack, lock: Lock) -> tuple[str, ...]:
    """The distributions that were replaced or left out on purpose."""
    names = {*recipes.withdrawn(), *lock.left_out}
    for key in stack.versions.keys() & COMPONENTS.keys():
        if COMPONENTS[key].replaceable:
            names.update(COMPONENTS[key].wheels_among(lock.packages))
    if stack.force:
        names.update(stack.named)
    if file := stack.requirements:
        forced = (
            line for line in (*file.requirements, *file.constraints) if line.specifier or line.is_direct
        )
        names.update(line.likely_name for line in (*file.overrides, *(forced if stack.force else ())))
    if stack.accelerator == "ascend":
        recipe = recipes.plugin_recipes().get(lock.packages.get("vllm-ascend", ""))
        names.update(map(package_name, recipe.overrides if recipe else ()))
        names.update(recipes.dropped_on_ascend(), map(distribution, components.core()))
    if "torch" in names or lock.torch_build:
        names.update(TORCH_FAMILY)
    return tuple(sorted(names))
