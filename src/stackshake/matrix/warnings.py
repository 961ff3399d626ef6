"""What a stack says that will not have the effect that it seems to."""

import re

from stackshake.matrix.model import Stack


def warnings_of(stack: Stack) -> list[str]:
    found = []
    python, file = stack.versions.get("python", ""), stack.requirements
    for asked in dict.fromkeys((python, file.python.removeprefix("==") if file else "")):
        if exact := re.fullmatch(r"(3\.\d+)\.\d+", asked):
            found.append(
                f"Python {asked}: a patch release cannot be chosen, so whichever {exact[1]} is at hand runs"
            )
    if file and python and not file.allows_python(python):
        found.append(f"{file.name} asks for Python {file.python}, and the stack's python is {python}")
    for name, value in stack.env.items():
        # No more of the value is shown, as it may be a secret.
        if used := re.search(
            rf"\$\{{?({name}|[A-Z][A-Z_]*(?:PATH|HOME|DIR|ROOT|PREFIX)|PATH|HOME|PWD|USER)\b|\$\{{(\w+)\}}",
            value,
        ):
            found.append(
                f"env {name}: ${used[1] or used[2]} is not expanded, and stays as text; write the value out"
            )
    return found
