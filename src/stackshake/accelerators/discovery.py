"""The cards of this machine and who uses them, from nvidia-smi and npu-smi."""

import itertools
import os
import platform
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from stackshake.accelerators.base import Device
from stackshake.errors import RunnerError
from stackshake.results.model import Hardware

GPU_FIELDS = "index,uuid,name,driver_version,memory.used,memory.total,compute_mode"
_ASCEND_DRIVER = Path("/usr/local/Ascend/driver/version.info")
_BUS_ID = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d", re.I)


@dataclass(frozen=True, kw_only=True)
class Card:
    device: Device
    driver: str
    used_mib: int
    total_mib: int
    has_processes: bool
    shareable: bool = False  # two processes may open it at once
    fault: str = ""


def detect_hardware() -> Hardware:
    arch = {"arm64": "aarch64", "AMD64": "x86_64"}.get(platform.machine(), platform.machine())
    return hardware_of(arch, list_cards())


def hardware_of(arch: str, cards: list[Card]) -> Hardware:
    if not cards:
        return Hardware(arch=arch)
    model = " + ".join(sorted({card.device.model for card in cards}))
    accelerator = cards[0].device.accelerator
    return Hardware(arch=arch, accelerator=accelerator, model=model, count=len(cards), driver=cards[0].driver)


def list_cards() -> list[Card]:
    """Every card, as it is right now."""
    return _gpus() or _npus()


def _gpus() -> list[Card]:
    plain = "--format=csv,noheader,nounits"
    table = _ask("nvidia-smi", f"--query-gpu={GPU_FIELDS}", plain)
    return parse_gpus(table, _ask("nvidia-smi", "--query-compute-apps=gpu_uuid,pid", plain)) if table else []


def _npus() -> list[Card]:
    table = _ask("npu-smi", "info")
    try:
        driver = re.search(r"^Version=(\S+)", _ASCEND_DRIVER.read_text(errors="replace"), re.M)
    except OSError:
        driver = None
    return parse_npus(table, driver[1] if driver else "") if table else []


def _ask(tool: str, *arguments: str) -> str:
    """The tool's output. Empty where it is absent, or fails on a machine that has no such card."""
    path = shutil.which(tool) or shutil.which(
        tool, path=os.pathsep.join(("/usr/local/bin", "/usr/local/sbin"))
    )
    if not path:
        return ""
    try:
        done = subprocess.run(
            [path, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RunnerError(f"{tool} does not answer: {error}") from None
    if done.returncode == 0:
        return done.stdout
    said = " ".join((done.stdout + done.stderr).split())[:300]
    has_cards = any(Path("/dev").glob("nvidia[0-9]*" if tool == "nvidia-smi" else "davinci[0-9]*"))
    if has_cards or re.search(r"version mismatch|Unknown Error|GPU is lost|-8020", said):
        raise RunnerError(f"{tool} fails, so this machine's cards cannot be used: {said}")
    return ""


def parse_gpus(table: str, processes: str) -> list[Card]:
    in_use = {line.split(",")[0].strip() for line in processes.splitlines()}
    cards = []
    for line in table.splitlines():
        fields = [field.strip() for field in line.split(",")]
        if len(fields) != 7 or not fields[0].isdigit():
            continue  # a warning
        index, uuid, name, driver, used, total, mode = fields
        cards.append(
            Card(
                device=Device(accelerator="cuda", index=int(index), identity=uuid, model=name),
                driver=driver,
                used_mib=int(used) if used.isdigit() else 0,  # "[N/A]" with unified memory or MIG
                total_mib=int(total) if total.isdigit() else 0,
                has_processes=uuid in in_use,
                shareable=not mode.startswith("Exclusive"),
                fault="its compute mode is Prohibited" if mode == "Prohibited" else "",
            )
        )
    if not cards and table.strip() and "No devices" not in table:
        raise RunnerError(f"cannot read nvidia-smi's answer: {table.strip()[:200]!r}")
    return cards


def parse_npus(table: str, driver: str = "") -> list[Card]:
    """`npu-smi info`: two rows for each chip, then a table of processes."""
    chips, _, processes = table.partition("Process id")
    in_use = set(re.findall(r"^ *\| *(\d+) +(\d+) *\| *\d+ ", processes, re.M))
    banner = re.search(r"Version: *([^\s|]+)", chips)
    rows = [[cell.split() for cell in line.strip().strip("|").split("|")] for line in chips.splitlines()]
    rows = [row for row in rows if len(row) >= 3 and row[0] and row[0][0].isdigit() and row[1]]
    pairs = [
        (first, second)
        for first, second in itertools.pairwise(rows)
        if not _BUS_ID.match(first[1][0]) and (_BUS_ID.match(second[1][0]) or second[1] == ["NA"])
    ]
    buses = Counter(second[1][0] for _, second in pairs)
    cards = []
    for first, second in pairs:
        npu, chip, bus = first[0][0], second[0][0], second[1][0]
        # A board with two chips gives each chip's device number after its own.
        index = int(second[0][1]) if second[0][1:] and second[0][1].isdigit() else int(npu)
        memory = re.findall(r"(\d+) */ *(\d+)", " ".join(second[-1])) or [("0", "0")]
        identity = bus if buses[bus] == 1 and bus != "NA" else f"{bus}-{index}"
        health = first[1][0]
        cards.append(
            Card(
                device=Device(
                    accelerator="ascend", index=index, identity=identity, model=" ".join(first[0][1:])
                ),
                driver=driver or (banner[1] if banner else ""),
                used_mib=int(memory[-1][0]),
                total_mib=int(memory[-1][1]),
                has_processes=(npu, chip) in in_use,
                fault="" if health in ("OK", "Warning") else f"its health is {health}",
            )
        )
    if not cards and rows:
        raise RunnerError("cannot read the table of `npu-smi info`; please report it with that output")
    return cards


def npu_links(indexes: list[int]) -> list[str]:
    """How these NPUs are wired to each other, such as HCCS or PHB. HCCL does not print what it chose."""
    try:
        return parse_npu_links(_ask("npu-smi", "info", "-t", "topo"), indexes)
    except RunnerError:
        return []  # not every driver has the subcommand


def parse_npu_links(table: str, indexes: list[int]) -> list[str]:
    rows = [line.split() for line in table.splitlines() if re.match(r"\s*(NPU|Phy-ID)\d", line)]
    if not rows:
        return []
    names = [re.sub(r"\D", "", name) for name in rows[0]]
    links = {
        (re.sub(r"\D", "", row[0]), name): link
        for row in rows[1:]
        for name, link in zip(names, row[1:], strict=False)
    }
    return sorted({links.get((str(a), str(b)), "") for a in indexes for b in indexes if a != b} - {""})
