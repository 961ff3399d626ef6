"""Ascend NPUs: CANN and HCCL."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType

from stackshake.accelerators import tools
from stackshake.accelerators.base import Accelerator, Card, Device, DeviceAccess, RemoteCommand
from stackshake.catalogue.recipes import canns_of
from stackshake.errors import RunnerError
from stackshake.util.resources import PROBES
from stackshake.util.versions import numbers

ASCEND = "/usr/local/Ascend"
DEFAULT_CHIP = "910b"
NPU_CONTROL = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
NPU_DRIVER = (f"{ASCEND}/driver", "/usr/local/dcmi", "/usr/local/bin/npu-smi", "/etc/ascend_install.info")
_DRIVER_VERSION = Path(f"{ASCEND}/driver/version.info")
_TRITON_SINCE = (0, 13)  # the first vllm-ascend that requires triton-ascend
# The Pythons of each CANN image for 910b and a3, and for other chips, in the publishing list of
# Ascend/cann-container-image of 2026-07-07.
_BASE_PYTHONS = {
    "8.1.rc1": ("3.10 3.11", "3.10 3.11"),
    **dict.fromkeys(("8.2.rc1", "8.2.rc2", "8.3.rc1", "8.3.rc2"), ("3.11", "3.11")),
    **dict.fromkeys(("8.5.0", "8.5.2"), ("3.10 3.11", "3.11")),
    "8.5.1": ("3.10 3.11 3.12", "3.11 3.12"),
    **dict.fromkeys(("9.0.0", "9.0.1"), ("3.10 3.11 3.12", "3.10 3.11 3.12")),
}
_BUS_ID = re.compile(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d", re.I)
_TOOLKIT_VARIABLES = re.compile(r"ASCEND_\w*(HOME|PATH)|ATB_HOME_PATH|TOOLCHAIN_HOME")
_ask = partial(tools.ask, "npu-smi", nodes="davinci[0-9]*", broken="version mismatch|-8020")


class Ascend(Accelerator):
    """Huawei's cards. CANN and HCCL come from the base image, and the driver from the host."""

    name = "ascend"
    title = "Ascend"
    vendor = "Ascend"
    card = "NPU"
    spellings = ("npu", "cann")
    torch_backend = "hccl"
    library = "hccl"
    inside = "devices.ascend"
    template = "cann.Dockerfile.j2"
    toolkit = "cann"
    torch_plugin = "torch_npu"
    vllm_plugin = "vllm_ascend"
    fixed_torch_build = "cpu"
    settling = 10.0  # as CANN's error EJ0001 advises
    topology = "one-host"  # two servers need the NPUs' own network ports, which many machines leave unwired
    hosts_by_address = True
    chips = MappingProxyType(
        {"310p": "310p", "910": "910", "910b": "910b", "a2": "910b", "a3": "a3", "910c": "a3", "950": "950"}
    )

    def discover(self) -> list[Card]:
        table, driver = _ask("info"), None
        with suppress(OSError):
            driver = re.search(r"^Version=(\S+)", _DRIVER_VERSION.read_text(errors="replace"), re.M)
        return parse_npus(table, driver[1] if driver else "") if table else []

    def discover_remote(self, run: RemoteCommand) -> list[Card]:
        libraries = {"LD_LIBRARY_PATH": f"{ASCEND}/driver/lib64/common:{ASCEND}/driver/lib64/driver"}
        driver = DeviceAccess(control_nodes=NPU_CONTROL, folders=NPU_DRIVER, env=libraries)
        found = []
        try:
            run(["true"], driver)
        except RunnerError:  # a host with no such driver refuses the container
            return []
        # npu-smi lists only the cards that its container was given, and one in use cannot be given.
        for number in range(16):
            with suppress(RunnerError):
                found += parse_npus(
                    run(["npu-smi", "info"], replace(driver, nodes=(f"/dev/davinci{number}",)))
                )
        return found

    def visible(self, cards: Sequence[Card], env: Mapping[str, str]) -> list[Card]:
        setting = env.get("ASCEND_RT_VISIBLE_DEVICES")
        return tools.listed(cards, setting, lambda entry, position, card: entry == str(position))

    def idle_mib(self, card: Card) -> int:
        return max(256, card.total_mib // 8)  # an idle NPU holds some GiB

    def process_env(self, devices: Sequence[Device]) -> dict[str, str]:
        if not devices:
            return {}
        # CANN numbers the NPUs that are present from 0, whatever their device files are called.
        present = sorted(
            int(path.name.removeprefix("davinci")) for path in Path("/dev").glob("davinci[0-9]*")
        )
        logical = [present.index(card.index) if card.index in present else card.index for card in devices]
        return {"ASCEND_RT_VISIBLE_DEVICES": ",".join(map(str, logical))}

    def access(self, devices: Sequence[Device]) -> DeviceAccess:
        if not devices:  # overrules an engine whose default runtime hands out all
            return DeviceAccess(env={"ASCEND_VISIBLE_DEVICES": ""})
        return DeviceAccess(
            nodes=tuple(f"/dev/davinci{device.index}" for device in devices),
            control_nodes=NPU_CONTROL,
            folders=NPU_DRIVER,
            optional_folders=("/usr/local/sbin/npu-smi", "/etc/hccn.conf"),
            env={"ASCEND_RT_VISIBLE_DEVICES": ",".join(map(str, range(len(devices))))},
        )

    def python_arguments(self) -> tuple[str, ...]:
        return "-c", (PROBES / "with_cann.py").read_text()

    def inherited(self, name: str, value: str) -> list[str]:
        if name in ("LD_LIBRARY_PATH", "PYTHONPATH"):
            return [folder for folder in value.split(os.pathsep) if "/Ascend/" in folder]
        return [value] if _TOOLKIT_VARIABLES.fullmatch(name) else []

    def base_image(self, toolkit: str, chip: str | None, python: str) -> str | None:
        return f"ascendai/cann:{toolkit.lower()}-{chip or DEFAULT_CHIP}-ubuntu22.04-py{python}"

    def base_pythons(self, toolkit: str, chip: str | None) -> tuple[str, ...]:
        on_servers, on_others = _BASE_PYTHONS.get(toolkit.lower(), ("", ""))
        return tuple((on_servers if (chip or DEFAULT_CHIP) in ("910b", "a3") else on_others).split())

    def copy_of_base(self, image: str) -> str | None:
        repository, _, tag = image.partition(":")
        return f"quay.io/ascend/cann:{tag}" if repository == "ascendai/cann" else None

    def chip_spelling(self, text: str) -> str:
        return re.sub(r"^ascend ?|(?<=910b)\d|(?<=310p)\d", "", text.strip().lower())

    def chip_of(self, model: str) -> str | None:
        # npu-smi calls an A3 a bare 910.
        return self.chips.get(self.chip_spelling(re.sub(r"^(Ascend)?910(_93\w+)?$", "a3", model)))

    def host_toolkit(self) -> tuple[str, ...]:
        parts = ("ascend-toolkit", "cann*", "nnal")
        return tuple(sorted(str(path) for part in parts for path in Path(ASCEND).glob(part)))

    def mixtures(self, versions: Mapping[str, str], installed: Mapping[str, str]) -> list[str]:
        npu, torch, cann = (versions.get(key, "").partition("+")[0] for key in ("torch_npu", "torch", "cann"))
        found = []
        if npu and torch and numbers(npu)[:2] != numbers(torch)[:2]:
            found.append(
                f"torch_npu {npu} is built for torch {'.'.join(map(str, numbers(npu)))}, not {torch}"
            )
        series = [numbers(release)[:2] for release in canns_of(npu)]
        if series and numbers(cann) and numbers(cann)[:2] not in series:
            major, minor = series[0]
            found.append(f"torch_npu {npu} was released for CANN {major}.{minor}, and CANN is {cann}")
        return found

    def engine_obstacle(self, lock: Mapping[str, str]) -> str:
        plugin = lock.get("vllm-ascend", "")
        if numbers(plugin) < _TRITON_SINCE or "triton-ascend" in lock:
            return ""
        return f"the lock leaves out triton-ascend, whose kernels the engine of vllm-ascend {plugin} runs"

    def deadline(self, settings: Sequence[Mapping[str, str]]) -> float:
        # HCCL reports its own error 20 s after its connect time-out, which cannot be under 120 s.
        given = [side.get("HCCL_CONNECT_TIMEOUT", "") for side in settings]
        return max([120, *(min(int(value), 7200) for value in given if value.isdecimal())]) + 20 + 30.0

    def rank_defaults(self, first_card: int) -> dict[str, str]:
        # The least that every chip takes; and 32 ports for each card, so that runs on a host do not collide.
        return {"HCCL_EXEC_TIMEOUT": "68", "HCCL_IF_BASE_PORT": str(60000 + 32 * (first_card % 128))}

    def rank_env(self, host_id: str | None) -> dict[str, str | None]:
        return {"ASCEND_SLOG_PRINT_TO_STDOUT": "1"}

    def switches(self, interface: str) -> list[tuple[str, str]]:
        return [
            ("HCCL_SOCKET_IFNAME", interface),
            ("HCCL_IF_BASE_PORT", "50000"),
            ("HCCL_INTRA_ROCE_ENABLE", "1"),
        ]

    def wiring(self, devices: Sequence[Device]) -> list[str]:
        return npu_links([device.index for device in devices])


def parse_npus(table: str, driver: str = "") -> list[Card]:
    """The cards in `npu-smi info`, which has two rows for each chip and then a table of processes."""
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
        return parse_npu_links(_ask("info", "-t", "topo"), indexes)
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
