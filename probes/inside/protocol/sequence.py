"""One step of training as the server sees it: connect, generate, send weights, generate, close."""

from __future__ import annotations

from typing import Any, Protocol

from inside.errors import Skipped
from inside.protocol import layouts, model
from inside.protocol.trainer import Trainer
from inside.wire import Message

# Each differs from its default, so that a dropped one shows. With top_k at 1, nothing is random.
SETTINGS = {
    "max_tokens": 3,
    "temperature": 0.75,
    "top_k": 1,
    "top_p": 0.875,
    "min_p": 0.0625,
    "repetition_penalty": 1.125,
    "presence_penalty": 0.25,
}
REGEX = "t[0-9]+"


class Client(Protocol):
    """A framework's real client, called as its GRPO trainer calls it."""

    packs: bool  # it sends by vLLM's packed transfer
    regex_setting: str | None  # the name under which it takes a regular expression

    def connect(self) -> None: ...

    def open_group(self) -> None: ...

    def generate(self, settings: Message) -> list[list[int]]:
        """Each completion's tokens."""

    def update(self, weights: dict[str, Any]) -> None: ...

    def close(self) -> None: ...


def run(trainer: Trainer, client: Client) -> Message:
    trainer.wait_for_server()
    trainer.step("connect", client.connect)
    trainer.step("open the weight group", client.open_group, "rendezvous-timeout", patience=2)
    before = _generate(trainer, client)
    token = min({model.FIRST_TOKEN + 1, model.FIRST_TOKEN + 2} - {before[0][0]})
    _update(trainer, client, token, before)
    if trainer.on_cpu and client.regex_setting:
        _constrain(trainer, client, client.regex_setting)
    if trainer.on_cpu and client.packs:
        trainer.enter("compare the packed layouts", None, 1)
        with trainer.judging():
            trainer.peer.send("unpack", packed=layouts.pack())
        trainer.flush()
    trainer.step("close", client.close)
    sides = f"{trainer.versions['trainer']} to {trainer.versions['server']}"
    data = {
        "detail": f"{sides}; {trainer.STOOD_IN}" if trainer.on_cpu else sides,
        "routes": list(dict.fromkeys(call.route for call in trainer.calls)),
    }
    trainer.peer.send("done", data=data)
    return data


def _generate(trainer: Trainer, client: Client) -> list[list[int]]:
    first = len(trainer.told)
    completions = trainer.step("generate", lambda: client.generate(SETTINGS), patience=2)
    if trainer.on_cpu:
        _check_arrival(trainer, first, SETTINGS)
    if not completions or not all(completions):
        raise trainer.failure("protocol-mismatch", f"the answer to {trainer.calls[-1]} holds no tokens")
    return completions


def _update(trainer: Trainer, client: Client, token: int, before: list[list[int]]) -> None:
    trainer.forgive()
    weights = {name: tensor.to(trainer.rank.device) for name, tensor in model.weights(token).items()}
    trainer.step("update the weights", lambda: client.update(weights))
    # The server may still be loading them when the client returns, but it generates only afterwards.
    after = _generate(trainer, client)
    loaded = {
        name: digest for what, value in trainer.told if what == "loaded" for name, digest in value.items()
    }
    wrong = [name for name in weights if trainer.on_cpu and loaded.get(name) != model.digest(weights[name])]
    if wrong:
        fault = f"{len(wrong)} of {len(weights)} tensors did not reach the model as sent, first {wrong[0]}"
    elif any(given != token for completion in after for given in completion):
        fault = f"the new weights give only token {token}, but the server gave {after[0]}, after {before[0]}"
    else:
        return
    raise trainer.server_error() or trainer.failure("weights-mismatch", fault)


def _constrain(trainer: Trainer, client: Client, setting: str) -> None:
    trainer.forgive()
    first = len(trainer.told)
    trainer.step("generate with a constraint", lambda: client.generate({**SETTINGS, setting: REGEX}))
    _check_arrival(trainer, first, {"regex": REGEX})


def _check_arrival(trainer: Trainer, first: int, settings: Message) -> None:
    """Whether the settings reached the stand-in engine, in all that it has told from `first` on."""
    arrived = [value for what, value in trainer.told[first:] if what == "sampling"]
    if not arrived:
        raise Skipped("the mocked engine did not see the request, which this vLLM passes in a new way")
    call = trainer.calls[-1]
    for name, value in settings.items():
        if any(request.get(name) != value for request in arrived) and (field := call.field_with(value)):
            raise trainer.failure(
                "protocol-mismatch", f"the server silently drops the field {field!r} of {call}"
            )
