"""Hold `stackshake check` against environments that are drawn at random, really installed and imported.

    python scripts/compare_check.py draw RUNS.jsonl.gz [--seed 0] [--count 60] [--broken 20] [--work DIR]
    python scripts/compare_check.py compare RUNS.jsonl.gz

A draw pins a release of torch and three training packages, or, every third time, a release of vLLM and two.
Each package is pinned as of a random day of two years, and the rest resolves to the newest. Sets that do not
resolve to wheels are passed over, and so are imports that fail only for want of a GPU. `check` plays no part
in the draw. It goes on until its seed has both counts, and can be stopped and started again.

`draw` runs the code of the packages that it installs, so give it a machine or container that may do that.
`compare` gives each freeze and its statement to `check`, and prints the outcomes, the answers and the score.
"""

import argparse
import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

from stackshake.checking.run import CheckOptions, check_question
from stackshake.locking.index_client import IndexClient
from stackshake.locking.resolver import uv_program
from stackshake.questions.read import CheckArguments, read_question
from stackshake.util.files import write_atomic

PYTHON = "3.11"
LAST_DAY = datetime(2026, 12, 29, tzinfo=timezone.utc)
# Few, since each takes about 8 GB in uv's cache.
TORCH = ("2.6.0", "2.8.0", "2.10.0")
VLLM = ("0.8.5.post1", "0.11.0", "0.19.1")
STATEMENTS = {
    "vllm": "from vllm import LLM, SamplingParams",
    "torch": "import torch",
    "transformers": "from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer",
    "trl": "from trl import DPOTrainer, GRPOTrainer, SFTTrainer",
    "peft": "from peft import LoraConfig, get_peft_model",
    "accelerate": "from accelerate import Accelerator",
    "datasets": "from datasets import load_dataset",
    "liger-kernel": "from liger_kernel.transformers import apply_liger_kernel_to_llama",
    "sentence-transformers": "from sentence_transformers import SentenceTransformer",
    "torchao": "from torchao.quantization import quantize_",
    "diffusers": "from diffusers import StableDiffusionPipeline",
    "timm": "from timm import create_model",
    "tensordict": "from tensordict import TensorDict",
    "lightning": "from lightning import Trainer as LightningTrainer",
    "torchmetrics": "from torchmetrics.text import Perplexity",
    "evaluate": "import evaluate",
    "compressed-tensors": "import compressed_tensors",
    "optimum": "from optimum.utils import NormalizedConfigManager",
}
# What nearly every RL stack has is drawn more often.
POOL = [*STATEMENTS.keys() - {"vllm", "torch"}, *["transformers", "trl", "peft", "liger-kernel"] * 2]
_NO_GPU = re.compile(r"0 active drivers|libcuda\.so|no NVIDIA driver|No CUDA GPUs|libnvidia-ml")


@dataclass(frozen=True, kw_only=True)
class DrawnRun:
    """One environment that was installed, and what its statement did."""

    seed: str
    number: int
    pins: list[str]
    statement: str
    freeze: str  # its pins, with spaces between
    error: str  # the last line of the traceback; empty if the statement ran


def draw_pins(client: IndexClient, seed: str, number: int, with_vllm: bool) -> dict[str, str]:
    rng = random.Random(f"{seed} {number}")
    pins = {"vllm": rng.choice(VLLM)} if with_vllm else {"torch": rng.choice(TORCH)}
    while len(pins) < (3 if with_vllm else 4):
        name, day = rng.choice(sorted(POOL)), LAST_DAY - timedelta(days=rng.randrange(730))
        versions = [
            release.version
            for release in client.releases(name)
            if release.uploaded and release.uploaded <= day
            if not release.yanked and not release.version.is_prerelease
        ]
        if versions:
            pins[name] = str(versions[-1])
    return pins


def resolve(requirements: list[str]) -> list[str]:
    """The freeze that these requirements install. Empty if there is none that needs no build."""
    options = ["--python-version", PYTHON, "--only-binary", ":all:", "--exclude-newer", LAST_DAY.isoformat()]
    done = subprocess.run(
        [uv_program(), "pip", "compile", "-", "--quiet", "--no-header", "--no-annotate", *options],
        input="\n".join(requirements),
        capture_output=True,
        text=True,
    )
    if done.returncode and "No solution found" not in done.stderr:
        raise SystemExit(done.stderr)
    return done.stdout.split()


def install(freeze: list[str], environment: Path) -> None:
    uv = [uv_program(), "--quiet"]
    subprocess.run([*uv, "venv", "--clear", "--python", PYTHON, environment], check=True)
    subprocess.run([*uv, "pip", "install", "--python", environment, "--no-deps", *freeze], check=True)


def run_statement(statement: str, environment: Path) -> str:
    """The error that a statement ends in, or nothing."""
    # Compiled modules are kept apart, so that they outlast the environment.
    variables = {"PYTHONPYCACHEPREFIX": str(environment.with_name("pycache")), "HF_HUB_OFFLINE": "1"}
    variables |= {"PATH": os.environ["PATH"], "HOME": str(environment)}
    done = subprocess.run(
        [environment / "bin/python", "-c", statement],
        cwd=environment,
        env=variables,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if not done.returncode:
        return ""
    # A lazy module wraps the error that matters in one of its own.
    errors = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", done.stderr, re.M)[-2:]
    error = " / ".join(errors) or f"exit code {done.returncode}"
    return re.sub(rf"{re.escape(str(environment))}\S*?/site-packages/", "", error)[:500]


def draw(file: Path, seed: str, count: int, broken: int, work: Path) -> None:
    client = IndexClient()
    others = [run for run in load(file) if run.seed != seed]
    runs = [run for run in load(file) if run.seed == seed]
    number = runs[-1].number if runs else 0
    while len(runs) < count or sum(bool(run.error) for run in runs) < broken:
        number += 1
        pins = draw_pins(client, seed, number, with_vllm=len(runs) % 3 == 0)
        requirements = [f"{name}=={version}" for name, version in pins.items()]
        if not (freeze := resolve(requirements)):
            continue
        statement, environment = "; ".join(STATEMENTS[name] for name in pins), work / requirements[0]
        try:
            install(freeze, environment)
            error = run_statement(statement, environment)
        finally:
            shutil.rmtree(environment, ignore_errors=True)
        print(number, *requirements, error or "works", file=sys.stderr)
        if not _NO_GPU.search(error):
            runs.append(
                DrawnRun(
                    seed=seed,
                    number=number,
                    pins=requirements,
                    statement=statement,
                    freeze=" ".join(freeze),
                    error=error,
                )
            )
            save(file, others + runs)


def save(file: Path, runs: list[DrawnRun]) -> None:
    lines = "".join(f"{json.dumps(asdict(run))}\n" for run in runs)
    write_atomic(file, gzip.compress(lines.encode(), mtime=0))


def load(file: Path) -> list[DrawnRun]:
    lines = gzip.decompress(file.read_bytes()).splitlines() if file.exists() else []
    return [DrawnRun(**json.loads(line)) for line in lines]


def checked(run: DrawnRun) -> tuple[str, list[str]]:
    """The answer of `check`, and its findings. The search for a set that works is left out."""
    with tempfile.TemporaryDirectory() as folder:
        freeze, code = Path(folder, "freeze.txt"), Path(folder, "train.py")
        freeze.write_text(run.freeze.replace(" ", "\n") + "\n")
        code.write_text(run.statement.replace("; ", "\n") + "\n")
        Path(folder, ".python-version").write_text(PYTHON)
        question = read_question(CheckArguments(words=(str(freeze),), code=(code,)))
        check = check_question(question, CheckOptions(history=False)).check
    return check.answer, [finding.detail for finding in check.findings]


def compare(file: Path) -> None:
    runs, answers = load(file), []
    for run in runs:
        answer, findings = checked(run)
        answers.append(answer)
        print(
            f"{run.seed}/{run.number} {' '.join(run.pins)}: {run.error or 'works'}\n  check: {answer}",
            flush=True,
        )
        for finding in findings[:3]:
            print(f"    {finding}")
    for title, is_broken in (("broken", True), ("working", False)):
        said = [answer for run, answer in zip(runs, answers, strict=True) if bool(run.error) == is_broken]
        counts = ", ".join(f"{said.count(answer)} {answer}" for answer in sorted(set(said)))
        print(f"{len(said)} {title}: {counts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=("draw", "compare"))
    parser.add_argument("runs", type=Path)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--broken", type=int, default=20)
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "stackshake-compare"))
    options = parser.parse_args()
    if options.action == "draw":
        draw(options.runs, options.seed, options.count, options.broken, options.work.resolve())
    else:
        compare(options.runs)


if __name__ == "__main__":
    main()
