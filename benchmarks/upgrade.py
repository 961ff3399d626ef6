"""Whether the answers of `stackshake upgrade` install and import, and what finding them costs beside that.

    python benchmarks/upgrade.py [SET...] [--folder DIR] [--search-only] [--cold]

The sets are those of upgrades.yaml. This needs your package index, and runs the packages that it installs.
With --folder, an answer that is there already is used. With --cold, the search and the install start from
empty caches, which takes 12 GB of disk, and the search is repeated warm.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import yaml
from check import Cost, run, show
from packaging.requirements import Requirement

from stackshake.locking.indexes import user_indexes
from stackshake.locking.uv_command import uv_program

SETS = yaml.safe_load(Path(__file__).with_name("upgrades.yaml").read_text())
# What a user of each package would write. They are kept apart from the entry points that `check` knows.
STATEMENTS = {
    "torch": "import torch.distributed",
    "torchvision": "from torchvision import transforms",
    "transformers": "from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen2ForCausalLM, Trainer",
    "vllm": "from vllm import LLM, SamplingParams",
    "trl": "import trl; trl.SFTTrainer; trl.DPOTrainer; 'GRPOTrainer' in dir(trl) and trl.GRPOTrainer",
    "peft": "from peft import LoraConfig, get_peft_model",
    "accelerate": "from accelerate import Accelerator",
    "datasets": "from datasets import Dataset; Dataset.from_dict({'a': [1]})",
    "deepspeed": "import deepspeed",
    "liger-kernel": "from liger_kernel.transformers import apply_liger_kernel_to_qwen2",
    "bitsandbytes": "import bitsandbytes",
    "tensordict": "from tensordict import TensorDict",
    "ray": "import ray",
}
# Triton 3.2 and 3.3 ask the GPU's driver for a timer wherever a module declares a tuned kernel.
WITHOUT_DRIVER = """
import types, triton.runtime.autotuner as tuning
if not hasattr(tuning.Autotuner, "do_bench"):
    tuning.driver = types.SimpleNamespace(active=types.SimpleNamespace(get_benchmarker=lambda: None))
"""


def search(name: str, folder: Path, env: dict[str, str]) -> tuple[Cost, bytes]:
    (folder / "requirements.txt").write_text("\n".join(SETS[name]["pins"].split()) + "\n")
    (folder / ".python-version").write_text("3.11\n")
    command = ["upgrade", SETS[name]["target"], "-r", "requirements.txt", "--write", "--json"]
    cost, _, output = run(sys.executable, "-m", "stackshake", *command, folder=folder, env=env)
    return cost, output


def install_and_import(name: str, folder: Path, cold: bool) -> tuple[Cost, bool]:
    """The cost, and whether all went well."""
    packages = [Requirement(pin).name for pin in SETS[name]["pins"].split()]
    statements = [statement for package, statement in STATEMENTS.items() if package in packages]
    (folder / "imports.py").write_text(WITHOUT_DRIVER + "\n".join(statements) + "\n")
    uv = [uv_program(), "--quiet", "--no-python-downloads"]
    if cold:
        uv.append("--no-cache")
    elif "UV_CACHE_DIR" in os.environ:
        uv += ["--cache-dir", os.environ["UV_CACHE_DIR"]]
    environment, env = folder / "venv", user_indexes().uv_environment()
    steps = (
        [*uv, "venv", "--python", "3.11", environment],
        [*uv, "pip", "install", "-p", environment, "-r", "requirements.txt"],
        [environment / "bin/python", "imports.py"],
    )
    total = Cost(0, 0, 0, 0)
    try:
        for step in steps:
            cost, status, _ = run(*step, folder=folder, env=env)
            total += cost
            if status:
                return total, False
    finally:
        shutil.rmtree(environment, ignore_errors=True)
    return total, True


def measure(name: str, folder: Path, search_only: bool, cold: bool) -> bool:
    """False if the answer is wrong."""
    folder.mkdir(parents=True, exist_ok=True)
    saved, env = folder / "answer.json", dict(os.environ)
    if cold:
        env["STACKSHAKE_CACHE"] = str(folder / "cache")
    if not saved.exists():
        cost, output = search(name, folder, env)
        show("search", cost)
        if cold:
            show("the same search again", search(name, folder, env)[0])
        if not output:
            raise SystemExit(f"{name}: upgrade gave no answer")
        saved.write_bytes(output)
    answer = json.loads(saved.read_bytes())
    changes = ", ".join(f"{package} {change['to']}" for package, change in answer["changes"].items())
    print(f"{name}: {answer['answer']} after {answer['sets_checked']} sets: {changes}", flush=True)
    if search_only or answer["answer"] != "found":
        return True
    cost, works = install_and_import(name, folder, cold)
    show("install and import", cost)
    print(f"{name}: {'works' if works else 'WRONG'}", flush=True)
    return works


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET")
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--search-only", action="store_true")
    parser.add_argument("--cold", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.sets) - set(SETS):
        parser.error(f"no set {min(unknown)}; there are {', '.join(SETS)}")
    with tempfile.TemporaryDirectory(prefix="stackshake-benchmark-") as scratch:
        root = (arguments.folder or Path(scratch)).absolute()
        right = [
            measure(name, root / name, arguments.search_only, arguments.cold)
            for name in arguments.sets or SETS
        ]
    return 0 if all(right) else 1


if __name__ == "__main__":
    sys.exit(main())
