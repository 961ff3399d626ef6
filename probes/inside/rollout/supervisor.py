"""The trainer's rank: it runs the trainer's program in each mode, and judges each step."""

from __future__ import annotations

import dataclasses
import json
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

from inside import inventory, programs, tiny_model
from inside.errors import Skipped
from inside.protocol.sides import Side
from inside.rank import Rank
from inside.rollout import observer, training
from inside.stand_ins import platform
from inside.watch import Watch
from inside.wire import Message, encode

_NAMES_SHOWN = 4


class Supervisor(Side):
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

    def run(self, framework: str, colocates: bool) -> Message:
        """Train by the `fit` of the module `framework`. `colocates`: it can hold an engine of its own."""
        threading.Thread(target=self._listen, daemon=True).start()
        modes = ["server", "colocate"] if colocates and self.rank.role == "stack" else ["server"]
        trained, left_out = [], {}
        for mode in modes:
            for lora in (False, True) if inventory.folder_of("peft") else (False,):
                name = f"{mode} with LoRA" if lora else mode
                try:
                    self._train(name, framework, mode, lora)
                    trained.append(name)
                except Skipped as reason:
                    if not trained:
                        raise
                    left_out[name] = str(reason)
        if left_out:
            name, why = next(iter(left_out.items()))
            raise Skipped(f"it trained as {', '.join(trained)}, and not as {name}: {why}")
        difference = max(self._differences)
        detail = f"trained as {', '.join(trained)}; log-probs within {difference:.0e} after each sync"
        data = {
            "detail": f"{detail}; {platform.STOOD_IN}" if self.on_cpu else detail,
            "modes": trained,
            "log_prob_difference": difference,
        }
        self.peer.send("done", data=data)
        return data

    def _train(self, name: str, framework: str, mode: str, lora: bool) -> None:
        watch = self._watch = Watch(self.on_cpu, self.named_versions)
        self._read_server = watch.reader("server")
        try:
            ports = self._start_server(name) if mode == "server" else {"port": 0, "group_port": 0}
            job = training.Training(
                framework=framework,
                mode=mode,
                lora=lora,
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

    def _start_server(self, name: str) -> Message:
        watch = self._watch
        self._stage(f"{name}: start the server", None, patience=3)
        self.peer.send("start")
        ports: Message = self._wait("started")

        def tell_when_listening() -> None:
            programs.wait_for_listener(self.rank.host, ports["port"])
            watch.tell("server", "listening")

        threading.Thread(target=tell_when_listening, daemon=True).start()
        self._wait("listening")
        watch.progress()
        return ports

    def _start_trainer(self, job: training.Training) -> programs.Program:
        # As a launcher would set them for one process.
        env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(programs.free_port())}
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
        for step in range(1, training.STEPS + 1):
            stage = f"step {step - 1} and its sync" if step > 1 else "the first sync"
            self._stage(f"{name}: {stage}", "collective-timeout")
            self._wait("sampled")
            watch.flush(lambda: self.peer.send("flush"))
            samples, weights = watch.collect("sample"), watch.collect("weights")
            if not samples or not weights:
                raise watch.first_error() or self._unobserved()
            watch.engine_works = True
            trainer.write(encode({"samples": samples, "weights": weights[-1]}))
            comparison = self._wait("compared")
            if fault := fault_in(comparison, job.lora, is_first=step == 1):
                raise watch.first_error() or watch.failure(*fault)
            self._differences.append(comparison["difference"])
            watch.progress()
        self._stage(f"{name}: the last step", "collective-timeout")
        received = self._wait("trained")
        if not all(value <= tolerance(comparison["dtype"]) for value in received):
            detail = f"the engine's log-probs are right, but reach the trainer wrong by {max(received):.1e}"
            raise watch.failure("protocol-mismatch", detail)

    def _unobserved(self) -> Exception:
        if self._watch.engine_works:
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


def fault_in(comparison: Message, lora: bool, is_first: bool) -> tuple[str, str] | None:
    """The failure's id and its description, if one step's comparison shows one."""
    allowed, moved, wrong = tolerance(comparison["dtype"]), comparison["moved"], comparison["wrong"]
    if moved is not None and not moved > 2 * allowed:
        return "wrong-values", f"a step of training changed the trainer's own log-probs by {moved:.1e}"
    said = f"the engine's log-probs are {comparison['difference']:.1e} from the trainer's"
    differs = comparison["difference"] > allowed
    # A tensor may be stale and hardly show in these few samples. An engine that takes an adapter keeps
    # its base weights, so with LoRA only the log-probs can tell.
    if wrong and (differs or (comparison["stale"] and not lora)):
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
