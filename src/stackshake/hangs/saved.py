"""Captures that were taken earlier: what `hang --json` saved, and py-spy's dumps as people paste them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from stackshake.errors import InputError
from stackshake.hangs import spy
from stackshake.hangs.launch import command_of, launch_values
from stackshake.hangs.model import Process, Thread
from stackshake.hangs.samples import is_main, merged
from stackshake.util.text import without_controls

FORMAT = 1
_PROCESS = re.compile(r"(?<!Parent )\bProcess (\d{1,9}):\s(.*)")
_PARENT = re.compile(r"\bParent Process (\d{1,9}):")
_THREAD = re.compile(
    r"\bThread (0x[0-9A-Fa-f]{1,16}|\d{1,20}) \((idle|active|active\+gil|gil)\)(?::\s\"(.*)\")?"
)
_FRAME = re.compile(r"\s*(\S.{0,300}?)\s\(([^()]{1,500}?)(?::(\d{1,9}))?\)\s*")
_LOCAL = re.compile(r"\s+(\w{1,100}):\s(.*)")
_RANK = re.compile(r"(?<![a-z])(?<!local[ _-])rank[ _:=#-]{0,2}(\d{1,6})(?!\d)", re.I)
_PREFIX = re.compile(
    r"^(?:\[rank\d+\]:|\s*\d+: (?= {4}|Process |Thread )|>+ ?)"
)  # torchrun's, srun's, a quote's
_LONGEST_LINE = 2000


@dataclass(kw_only=True)
class _Dump:
    """One run of `py-spy dump`, with its threads in the form of py-spy's JSON."""

    pid: int
    arguments: list[str] = field(default_factory=list)
    parent: int = 0
    rank: str | None = None
    threads: list[dict[str, Any]] = field(default_factory=list)


def read_saved(texts: Sequence[tuple[str, str]]) -> list[Process]:
    """The processes in these files, each given by its name and its text."""
    processes: dict[tuple[str, int], Process] = {}
    dumps: list[_Dump] = []
    for name, text in texts:
        documents = list(_documents(text, name))
        found = [] if documents else list(_text_dumps(text))
        if not documents and not found:
            raise InputError(f"{name} holds neither the output of `stackshake hang --json` nor a py-spy dump")
        try:
            for document in documents:
                if isinstance(document, list):
                    spy.thread_samples(document)
                    found.append(_Dump(pid=int(document[0]["pid"]), threads=document))
                else:
                    processes |= {process.key: process for process in _captured(document, name)}
        except (msgspec.ValidationError, LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{name} is not what `stackshake hang --json` or py-spy saves: {error}"
            ) from None
        in_name = _RANK.search(Path(name).name)
        if in_name and len({dump.pid for dump in found}) == 1:
            for dump in found:
                dump.rank = dump.rank or in_name[1]
        dumps += found
    return [*processes.values(), *_processes(dumps)]


def read_dumps(text: str) -> list[Process]:
    """The processes of the py-spy dumps anywhere in a text."""
    return _processes(list(_text_dumps(text)))


def _documents(text: str, name: str) -> Iterator[Any]:
    """The JSON documents that start a line. `srun` joins those of all nodes, between its own messages."""
    decoder, end = json.JSONDecoder(), 0
    for start in re.finditer(r'^(?:\s*\d+: )?(?=\{\s*"|\[\s*\{)', text, re.M):
        if start.end() < end:
            continue
        try:
            document, end = decoder.raw_decode(text, start.end())
        except (ValueError, RecursionError) as error:
            if _THREAD.search(text):
                return
            raise InputError(f"{name} is cut off or damaged: {error}") from None
        yield document


def _captured(document: dict[str, Any], name: str) -> list[Process]:
    if document.get("format", FORMAT) != FORMAT:
        raise InputError(f"{name} was saved by a later stackshake; upgrade this one")
    processes = msgspec.convert(document["processes"], list[Process])
    for process in processes:
        is_valid = process.launch == launch_values(
            process.launch, [f"{k}={v}" for k, v in process.launch.items()]
        )
        if not is_valid or not all(stack for thread in process.threads for stack in thread.stacks):
            raise InputError(f"{name} is damaged at pid {process.pid}")
    return processes


def _text_dumps(text: str) -> Iterator[_Dump]:
    dumps: list[_Dump] = []
    label: str | None = None
    frames: list[dict[str, Any]] | None = None
    for whole in map(without_controls, text.replace("\xa0", " ").splitlines()):
        line = _PREFIX.sub("", whole[:_LONGEST_LINE])
        if parent := _PARENT.search(line):
            if dumps:
                dumps[-1].parent = int(parent[1])
        elif start := _PROCESS.search(line):
            in_line = _RANK.search(whole[: whole.index("Process ")])
            rank = in_line[1] if in_line else label
            dumps.append(_Dump(pid=int(start[1]), arguments=start[2].split(), rank=rank))
            label, frames = None, None
        elif thread := _THREAD.search(line):
            number, is_main_thread = int(thread[1], 16 if "x" in thread[1] else 10), thread[3] == "MainThread"
            has_main = dumps and any(seen["thread_name"] == "MainThread" for seen in dumps[-1].threads)
            if not dumps or (is_main_thread and has_main):  # people cut the first lines away
                dumps.append(_Dump(pid=number, rank=label))
                label = None
            frames = []
            is_active = thread[2] != "idle"
            dumps[-1].threads.append(
                {"thread_id": number, "thread_name": thread[3], "active": is_active, "frames": frames}
            )
        elif frames and (local := _LOCAL.fullmatch(line)):
            frames[-1]["locals"].append({"name": local[1], "repr": local[2].strip()})
        elif (
            frames is not None and (frame := _FRAME.fullmatch(line)) and re.search(r"[.<]|^python", frame[2])
        ):
            frames.append({"name": frame[1], "filename": frame[2], "line": int(frame[3] or 0), "locals": []})
        elif heading := _RANK.search(line):
            label = heading[1]
    return (dump for dump in dumps if any(thread["frames"] for thread in dump.threads))


def _processes(dumps: Sequence[_Dump]) -> list[Process]:
    """Dumps with one pid and one rank are samples of one process."""
    by_process: dict[tuple[int, str | None], list[_Dump]] = {}
    for dump in dumps:
        by_process.setdefault((dump.pid, dump.rank), []).append(dump)
    processes: list[Process] = []
    for (pid, rank), own in by_process.items():
        samples = [spy.thread_samples(dump.threads) for dump in own]
        threads = []
        for latest in samples[-1]:
            history = [sample for dumped in samples for sample in dumped if sample.id == latest.id]
            counted = Thread(is_main=is_main(latest, samples[-1]), states="R" if latest.is_active else "S")
            threads.append(merged(history, counted))
        is_first = all(process.pid != pid for process in processes)
        processes.append(
            Process(
                pid=pid,
                parent=own[-1].parent,
                pid_space="" if is_first else f"rank {rank}",
                command=command_of(own[-1].arguments),
                threads=tuple(threads),
                launch=launch_values({"RANK": rank or ""}, own[-1].arguments),
            )
        )
    return processes
