"""The trainer's rank: it runs the trainer's program in each mode, and judges each step."""

from __future__ import annotations

import dataclasses
import json
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from inside import inventory, programs, tiny_model
from inside.errors import ProbeFailure, Skipped
from inside.protocol.sides import Endpoint
from inside.rank import Rank
from inside.rollout import observer, training
from inside.stand_ins import platform
from inside.watch import Watch
from inside.wire import Message, encode

_NAMES_SHOWN = 4
# On CPU these run code that a card would not, so only failures that no device changes count.
_MADE_FOR_CARDS = (training.ADAPTER, training.LIGER, training.ZERO_3)
_ON_ANY_DEVICE = ("api-mismatch", "import-error", "weights-mismatch")


class Supervisor(Endpoint):
    """Rank 1 of `rollout`."""

    def __init__(self, rank: Rank, packages: tuple[str, ...]) -> None:
        super().__init__(rank, packages, trains=True)
        with rank.phase("import the engine", patience=3), self.judging(starting=True):
            if self.on_cpu:
                platform.preload()
            self._model = tiny_model.write(weights=tiny_model.random_weights())
        self._watch = Watch(self.on_cpu, self.named_versions)
        self._read_server = self._watch.reader("server")
        self._differences: list[float] = []

    def run(self, framework: str, ways: Sequence[tuple[str, str]]) -> Message:
        """Train by the `fit` of the module `framework`, in each mode and variant that the stack allows.

        The first of `ways` decides whether the probe ran. A later one that cannot be judged is left out.
        """
        threading.Thread(target=self._listen, daemon=True).start()
        trained: list[str] = []
        left_out: dict[str, str] = {}
        for mode, variant in filter(self._applies, ways):
            name = f"{mode} with {variant}" if variant else mode
            try:
                self._train(name, framework, mode, variant)
                trained.append(name)
            except Skipped as reason:
                if not trained:
                    raise
                left_out[name] = str(reason)
            except ProbeFailure as fault:
                if not trained:
                    raise
                if not (self.on_cpu and variant in _MADE_FOR_CARDS and fault.failure not in _ON_ANY_DEVICE):
                    raise ProbeFailure(
                        fault.failure, f"{fault}; it did train as {', '.join(trained)}"
                    ) from None
                left_out[name] = f"it failed, which on CPU is no proof: {fault}"
        difference = max(self._differences)
        parts = [f"trained as {', '.join(trained)}", f"log-probs within {difference:.0e} after each sync"]
        if self.on_cpu:
            parts.append(platform.STOOD_IN)
        parts += (f"not tested as {name}: {reason}" for name, reason in left_out.items())
        data = {
            "detail": "; ".join(parts),
            "modes": trained,
            "left_out": left_out,
            "log_prob_difference": difference,
        }
        self.peer.send("done", data=data)
        return data

    def _applies(self, way: tuple[str, str]) -> bool:
        mode, variant = way
        if mode == "colocate" and self.rank.role != "stack":  # it says nothing of a pair
            return False
        return not variant or bool(inventory.folder_of(training.VARIANTS[variant]))

    def _train(self, name: str, framework: str, mode: str, variant: str) -> None:
        watch = self._watch = Watch(self.on_cpu, self.named_versions)
        self._read_server = watch.reader("server")
        try:
            ports = self._start_server(name, variant) if mode == "server" else {"port": 0, "group_port": 0}
            job = training.Training(
                framework=framework,
                mode=mode,
                variant=variant,
                on_cpu=self.on_cpu,
                model=self._model,
                folder=str(programs.scratch_folder()),
                host=self.rank.host,
                **ports,
            )
            self._stage(f"{name}: start the trainer", None, patience=3)
            trainer = self._start_trainer(job)
            try:
                self._follow(name, trainer, job)
            finally:
                trainer.stop()
        finally:
            self.peer.send("stop")
            watch.flush(lambda: self.peer.send("flush"))

    def _start_server(self, name: str, variant: str) -> Message:
        watch = self._watch
        self._stage(f"{name}: start the server", None, patience=3)
        self.peer.send("start", settings={"enable_lora": True} if variant == training.ADAPTER else {})
        ports: Message = self._wait("started")

        def tell_when_listening() -> None:
            programs.wait_for_listener(self.rank.host, ports["port"])
            watch.tell("server", "listening")

        threading.Thread(target=tell_when_listening, daemon=True).start()
        self._wait("listening")
        watch.engine_is_up = True
        watch.progress()
        return ports

    def _start_trainer(self, job: training.Training) -> programs.Program:
        # As a launcher would set them for one process.
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(programs.free_port())}
        env |= {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_WORLD_SIZE": "1"}
        stand_in: Callable[[], None] | None = install_in_engine
        if not self.on_cpu:
            env |= observer.plugin_variables() | self._own_card_only()
            stand_in = None
        command = [training.__name__, json.dumps(dataclasses.asdict(job))]
        return programs.Program(command, self._watch.reader("trainer"), stand_in, env)

    def _own_card_only(self) -> dict[str, str]:
        """A trainer takes the first card that it sees, which within one stack is the server's."""
        name = self.rank.accelerator.visible_variable
        if not os.environ.get(name):
            return {name: str(self.rank.card)}
        return {name: os.environ[name].split(",")[self.rank.card]}

    def _follow(self, name: str, trainer: programs.Program, job: training.Training) -> None:
        watch = self._watch
        self._wait("training")
        watch.engine_is_up = True
        for step in range(1, training.STEPS + 1):
            stage = f"step {step - 1} and its sync" if step > 1 else "the first sync"
            self._stage(f"{name}: {stage}", "collective-timeout")
            self._wait("sampled")
            watch.flush(lambda: self.peer.send("flush"))
            samples, weights = watch.collect("sample"), watch.collect("weights")
            if not samples or not weights:
                raise watch.first_error() or self._unobserved()
            watch.has_generated = True
            trainer.write(encode({"samples": samples, "weights": weights[-1]}))
            comparison = self._wait("compared")
            if job.variant == training.ADAPTER and step > 1:
                comparison |= {"compared": 0, "wrong": []}  # the engine's own tensors stay those of the base
            if fault := fault_in(comparison, is_first=step == 1):
                raise watch.first_error() or watch.failure(*fault)
            self._differences.append(comparison["difference"])
            watch.progress()
        self._stage(f"{name}: the last step", "collective-timeout")
        received = self._wait("trained")
        if not all(value <= tolerance(comparison["dtype"]) for value in received):
            detail = f"the engine's log-probs are right, but reach the trainer wrong by {max(received):.1e}"
            raise watch.failure("protocol-mismatch", detail)

    def _unobserved(self) -> Exception:
        if self._watch.has_generated:
            return self._watch.failure(
                "protocol-mismatch", "the trainer has samples that the engine never made"
            )
        return Skipped(f"this vLLM generates in a way that the probe cannot observe ({self.named_versions})")

    def _stage(self, name: str, hang: str | None, patience: float = 1) -> None:
        self._watch.stage = name
        self.enter(name, hang, patience)
        self.peer.send("enter", name=name, hang=hang, patience=patience)

    def _wait(self, event: str) -> Any:
        what, value = self._watch.until(event)
        if what == event:
            return value
        self._watch.flush(lambda: self.peer.send("flush"))
        error = self._watch.first_error()
        assert error
        raise error

    def _listen(self) -> None:
        while True:
            message = self.peer.receive()
            if message["event"] == "started":
                self._watch.tell("server", "started", {key: message[key] for key in ("port", "group_port")})
            else:
                self._read_server(message["line"])


def install_in_engine() -> None:
    platform.install()
    observer.install()


def tolerance(dtype: str) -> float:
    """The largest difference in a log-prob that an engine of this dtype may have."""
    if dtype == "float32":
        return tiny_model.FLOAT32_TOLERANCE
    return tiny_model.FLOAT16_TOLERANCE * (4 if dtype == "bfloat16" else 1)


def fault_in(comparison: Message, is_first: bool) -> tuple[str, str] | None:
    """The failure's id and its description, if one step's comparison shows one."""
    allowed, moved, wrong = tolerance(comparison["dtype"]), comparison["moved"], comparison["wrong"]
    if moved is not None and not moved > 2 * allowed:
        return "wrong-values", f"a step of training changed the trainer's own log-probs by {moved:.1e}"
    said = f"the engine's log-probs are {comparison['difference']:.1e} from the trainer's"
    differs = comparison["difference"] > allowed
    # A tensor may be stale and hardly show in these few samples.
    if wrong and (differs or comparison["stale"]):
        state = "as before the sync" if comparison["stale"] == len(wrong) else "wrong"
        count = f"{len(wrong)} of {comparison['compared']} tensors are {state}"
        return "weights-mismatch", f"{count}: {_listed(wrong)}; {said}"
    if not differs:
        return None
    if is_first:
        return "wrong-values", f"{said}, before any training"
    if comparison["compared"] == len(tiny_model.shapes()):
        said += ", though it holds the trainer's weights: it answers from a prefix cache that was not reset"
    return "weights-mismatch", said


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more
