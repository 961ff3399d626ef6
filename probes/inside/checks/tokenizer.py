"""The `tokenizer` probe: the server's own loader opens a small local tokenizer, which has to work."""

from __future__ import annotations

import importlib
import sys

from inside import tiny_model
from inside.checks import import_errors
from inside.distributions import owner, source_of
from inside.rank import ProbeFailure, Rank
from inside.wire import Message


def probe(rank: Rank) -> Message:
    """No framework is imported first. One may patch the loader, but only in the processes that import it."""
    for plugin in filter(source_of, rank.accelerator.plugins):
        # transformers loads any that it finds, which takes a driver. A tokenizer needs none.
        sys.modules.setdefault(plugin, None)  # type: ignore[arg-type]
    import_errors.prepare(rank)
    places = [place.partition(":") for place in rank.arguments["places"]]
    for module, _, name in places:
        if not source_of(module):
            continue
        with import_errors.loading(rank, module):
            loader = getattr(importlib.import_module(module), name, None)
        if loader:
            break
    else:
        rank.skip(f"{owner(places[0][0])} has no {' or '.join(rank.arguments['places'])}")

    with rank.phase(f"{name} of {owner(module)}, with {owner('transformers')}"):
        try:
            tokenizer = loader(tiny_model.write())
            tokens = list(tokenizer.encode("t3 t4 t5", add_special_tokens=False))
            text = tokenizer.decode(tokens)
        except Exception as error:
            if missing := import_errors.lack(error):
                rank.skip(f"{name} needs {missing}")
            if sentence := import_errors.mismatch(error):
                raise ProbeFailure("api-mismatch", sentence) from error
            raise
        rank.check(tokens == [3, 4, 5], f"'t3 t4 t5' was encoded as {tokens}")
        rank.check(text.replace(" ", "") == "t3t4t5", f"{tokens} was decoded as {text!r}")
    return {"detail": f"{module}.{name}, with {owner('transformers')}"}
