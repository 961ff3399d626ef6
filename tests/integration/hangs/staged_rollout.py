"""TRL's real trainer and `trl vllm-serve`, with vLLM's real engine on the probes' CPU platform.

`staged_rollout.py FOLDER MODE` forks both after the imports. In the mode `one-gpu`, both name GPU 1, and the
engine raises where NCCL would refuse that.
"""

import os
import runpy
import signal
import sys
from pathlib import Path

from inside import programs, tiny_model
from inside.stand_ins import platform

FOLDER, MODE = Path(sys.argv[1]), sys.argv[2]


def refuse(*_, **__):
    (FOLDER / "arrived").touch()
    raise RuntimeError("NCCL error: invalid usage. Duplicate GPU detected")


def serve(model, port):
    if MODE == "one-gpu":
        from vllm.distributed.utils import StatelessProcessGroup

        StatelessProcessGroup.create = refuse
    sys.argv[1:] = ["--model", model, "--host", "127.0.0.1", "--port", str(port), "--dtype", "bfloat16"]
    runpy.run_module("trl.scripts.vllm_serve", run_name="__main__", alter_sys=True)


def reward(completions, **_):
    (FOLDER / "arrived").touch()
    return [float(number) for number in range(len(completions))]


def train(model, port):
    import datasets
    from trl import GRPOConfig, GRPOTrainer

    programs.wait_for_listener("127.0.0.1", port)
    config = GRPOConfig(
        output_dir=str(FOLDER / "out"),
        use_cpu=True,
        bf16=False,
        max_steps=10_000,
        per_device_train_batch_size=2,
        num_generations=2,
        max_completion_length=4,
        report_to="none",
        save_strategy="no",
        use_vllm=True,
        vllm_mode="server",
        vllm_server_host="127.0.0.1",
        vllm_server_port=port,
    )
    prompts = datasets.Dataset.from_dict({"prompt": ["t100 t101"] * 8})
    GRPOTrainer(model=model, args=config, reward_funcs=reward, train_dataset=prompts).train()


def start(side, device, *arguments):
    if not os.fork():
        programs.fork_all_workers()
        platform.install()
        os.environ["CUDA_VISIBLE_DEVICES"] = device
        side(*arguments)
        os._exit(0)


if __name__ == "__main__":
    os.environ.update(programs.OFFLINE, STACKSHAKE_SCRATCH=str(FOLDER), VLLM_CACHE_ROOT=str(FOLDER))
    platform.preload()
    folder, free_port = tiny_model.write(weights=tiny_model.random_weights()), programs.free_port()
    start(serve, "1", folder, free_port)
    start(train, "1" if MODE == "one-gpu" else "0", folder, free_port)
    signal.pause()
