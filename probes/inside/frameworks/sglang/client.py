"""The trainer's side of `protocol` and `rollout` for an SGLang server.

SGLang has no client for this: trainers post its requests themselves. Those here are what the trainer's own
SGLang defines or, where it has none, what the server's does.
"""

from __future__ import annotations

import http.client
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from inside import system
from inside.frameworks.sglang import PACKAGES, group, messages, without_card
from inside.protocol import blame, output, sequence
from inside.protocol.trainer import Trainer
from inside.rank import Rank, Skipped
from inside.wire import Message


def train(rank: Rank) -> Message:
    side = _Trainer(rank, PACKAGES)
    server = side.peer.receive()
    return sequence.run(side, _Client(side, server["schema"], server["key"]))


class _Trainer(Trainer):
    STOOD_IN = "engine mocked, group on gloo"
    classes: Any = None  # the module of its own SGLang's request classes

    def prepare(self, *_: str) -> None:
        group.apply_settings(serving=False)
        self.create_group: Callable[..., Any] = group.as_trainers_do
        if group.has_sglang():
            if self.on_cpu:
                without_card()
            self.classes = self.load(messages.MODULE)
            self.create_group = group.own_function(self.rank)
        else:
            self.STOOD_IN += "; the trainer has no SGLang, so its requests were written to fit the server's"

    def stand_in(self) -> None:
        """The trainer needs none."""

    def verdict(self, error: output.Error, context: str = "", starting: bool = False) -> Exception:
        """Within a running server only the group is wholly real, so only an error in it is the stacks'."""
        in_group = any(
            "/torch/distributed/" in file or "process_group" in name for file, name in error.frames
        )
        if self.on_cpu and not starting and error in self._errors and error.frames and not in_group:
            said = f"{context}{blame.describe(error)} ({self.named_versions})"
            return Skipped(f"this cannot be shown without a GPU: {said}")
        return super().verdict(error, context, starting)


class _Client:
    packs = False
    regex_setting: str | None = None

    def __init__(self, side: _Trainer, served: messages.Schema, key: str) -> None:
        self._side = side
        self._served = served
        self._headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
        self._own = messages.schema_of(side.classes) if side.classes else served
        if lacking := [route for route in (messages.INIT, messages.UPDATE) if route not in self._own]:
            raise Skipped(f"no request class for {lacking[0]} was found in {messages.MODULE}")

    def connect(self) -> None:
        group.start_default_group(self._side.rank.backend)

    def open_group(self) -> None:
        side, backend = self._side, self._side.rank.backend
        port = side.rank.keep(system.reserve_port()).getsockname()[1]
        body = self._body(
            messages.INIT,
            master_address=side.address,
            master_port=port,
            rank_offset=1,
            world_size=2,
            group_name=group.NAME,
            backend=backend,
        )
        self._group = self._while_posting(
            messages.INIT, body, lambda: group.join(side.create_group, backend, side.address, port, 0)
        )

    def generate(self, settings: Message) -> list[list[int]]:
        sampling = {name.replace("max_tokens", "max_new_tokens"): value for name, value in settings.items()}
        body = {"input_ids": [3, 4, 5], "sampling_params": sampling, "return_logprob": True}
        return [[entry[1] for entry in self._post("/generate", body)["meta_info"]["output_token_logprobs"]]]

    def update(self, weights: dict[str, Any]) -> None:
        self._if_known(messages.BEGIN)
        if "names" in self._own[messages.UPDATE]:
            self._send(weights)
        else:
            for name, tensor in weights.items():
                self._send({name: tensor})
        self._if_known(messages.END)

    def close(self) -> None:
        if messages.DESTROY in self._served:  # a run that cannot do this has lost nothing
            self._if_known(messages.DESTROY)

    def _send(self, weights: dict[str, Any]) -> None:
        lists: dict[str, list[Any]] = {
            "names": list(weights),
            "dtypes": [str(tensor.dtype).removeprefix("torch.") for tensor in weights.values()],
            "shapes": [list(tensor.shape) for tensor in weights.values()],
        }
        singles = {name[:-1]: values[0] for name, values in lists.items()}
        body = self._body(messages.UPDATE, **lists, **singles, group_name=group.NAME)
        self._while_posting(messages.UPDATE, body, lambda: group.broadcast(self._group, weights.values()))

    def _if_known(self, route: str) -> None:
        if route in self._own:
            self._post(route, self._body(route, group_name=group.NAME))

    def _body(self, route: str, **offered: Any) -> Message:
        """Those of the fields that the trainer's request has. As in real trainers, defaults are not sent."""
        fields = self._own[route]
        if unknown := [name for name, required in fields.items() if required and name not in offered]:
            raise _StandInLacksField(f"{route} needs {', '.join(unknown)}")
        body = {name: value for name, value in offered.items() if name in fields}
        if not self._side.classes:
            return body
        request = messages.request_class(self._side.classes, route)(**body)
        return {name: getattr(request, name) for name in body}

    def _while_posting(self, route: str, body: Message, collective: Callable[[], Any]) -> Any:
        """The server answers only when the trainer has done its half of the collective."""
        answer = ThreadPoolExecutor(1).submit(self._post, route, body)
        result = collective()
        answer.result()
        return result

    def _post(self, route: str, body: Message) -> Any:
        """By the standard library, as the trainer may have torch alone."""
        call = messages.CheckedCall("POST", route, body, taken=self._served.get(route, {}))
        self._side.calls.append(call)
        connection = http.client.HTTPConnection(self._side.rank.host, self._side.port)
        connection.request("POST", route, json.dumps(body), self._headers)
        response = connection.getresponse()
        call.status, call.answer = response.status, response.read().decode(errors="replace")
        self._side.answered(call)
        if call.refused:
            raise ConnectionError(f"{call} was refused")
        return json.loads(call.answer)


class _StandInLacksField(Exception):
    """A newer request has a required field for which this client knows no value."""
