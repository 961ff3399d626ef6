import json

from stackshake.cli import options


def command(file: options.File = None, only: options.Only = None, as_json: options.Json = False) -> None:
    """List the stacks and pairs of a matrix file. Offline, and without Docker."""
    from stackshake.matrix.load import load_matrix
    from stackshake.matrix.select import select
    from stackshake.util.text import count

    selection = select(load_matrix(file), only or ())
    if as_json:
        stacks = [
            {"id": stack.id, "accelerator": stack.accelerator, "versions": dict(stack.versions)}
            | {
                key: getattr(stack, key)
                for key in ("image", "base", "arch", "packages")
                if getattr(stack, key)
            }
            for stack in selection.stacks
        ]
        pairs = [{"trainer": pair.trainer.id, "server": pair.server.id} for pair in selection.pairs]
        print(json.dumps({"stacks": stacks, "pairs": pairs}))
        return
    width = max(len(stack.id) for stack in selection.stacks)
    lines = [f"{count(len(selection.stacks), 'stack')}:"]
    for stack in selection.stacks:
        words = [f"{key}={value}" for key, value in stack.versions.items()]
        words += [f"{key}={getattr(stack, key)}" for key in ("image", "base", "arch") if getattr(stack, key)]
        lines.append(f"  {stack.id:<{width}}  {' '.join((stack.accelerator, *words, *stack.packages))}")
    lines.append(f"{count(len(selection.pairs), 'pair')}, each as TRAINER+SERVER:")
    print("\n".join([*lines, *(f"  {pair.id}" for pair in selection.pairs)]))
