# Starting sets for upgrade.py. Each has a public project's pins of the packages that train or serve,
# less flash-attn and transformer-engine, which take a CUDA toolkit to install.
example:
  target: vllm==0.19.1
  pins: vllm==0.11.0 trl==0.23.1 transformers==4.56.2 peft==0.17.1 liger-kernel==0.6.2 deepspeed==0.17.6
    datasets==4.1.1
open-r1-to-vllm-0.11:
  source: huggingface/open-r1, setup.py and README.md
  target: vllm==0.11.0
  pins: &open-r1 vllm==0.8.5.post1 torch==2.6.0 transformers==4.52.3 trl==0.18.0 accelerate==1.4.0
    deepspeed==0.16.8 bitsandbytes>=0.43.0 datasets>=3.2.0 huggingface-hub>=0.30.2,<1.0
    liger-kernel>=0.5.10 peft>=0.14.0
open-r1-to-vllm-0.19:
  source: huggingface/open-r1, setup.py and README.md
  target: vllm==0.19.1
  pins: *open-r1
open-r1-trainer-to-transformers-5:
  source: huggingface/open-r1, setup.py
  target: transformers==5.5.4
  pins: torch==2.6.0 transformers==4.52.3 trl==0.18.0 accelerate==1.4.0 deepspeed==0.16.8
    datasets>=3.2.0 huggingface-hub>=0.30.2,<1.0 liger-kernel>=0.5.10 peft>=0.14.0
easyr1-to-vllm-0.19:
  source: hiyouga/EasyR1, Dockerfile
  target: vllm==0.19.1
  pins: vllm==0.11.0 torch==2.8.0 torchvision==0.23.0 torchaudio==2.8.0 tensordict torchdata
    transformers>=4.51.0 accelerate datasets peft numpy<2.0.0 pyarrow>=15.0.0 liger-kernel
easyr1-legacy-to-vllm-0.11:
  source: hiyouga/EasyR1, Dockerfile.legacy
  target: vllm==0.11.0
  pins: vllm==0.10.0 torch==2.7.1 torchvision==0.22.1 torchaudio==2.7.1 tensordict torchdata
    transformers>=4.51.0 accelerate datasets peft numpy<2.0.0 pyarrow>=15.0.0 liger-kernel
roll-to-vllm-0.11:
  source: alibaba/ROLL, requirements_torch260_vllm.txt
  target: vllm==0.11.0
  pins: vllm==0.8.4 torch==2.6.0.* torchvision==0.21.0.* torchaudio==2.6.0.* deepspeed==0.16.4
    accelerate==0.34.2 ray[default,cgraph]==2.48.0 numpy<2.0a0,>=1.25 datasets==3.1.0 peft==0.12.0 trl==0.9.6
roll-to-vllm-0.19:
  source: alibaba/ROLL, requirements_torch280_vllm.txt
  target: vllm==0.19.1
  pins: vllm==0.10.2 torch==2.8.0.* torchvision==0.23.0.* torchaudio==2.8.0.* transformers==4.57.0
    accelerate==0.34.2 ray[default,cgraph]==2.48.0 numpy<2.0a0,>=1.25 datasets==3.1.0 peft==0.12.0 trl==0.9.6
roll-trainer-to-torch-2.10:
  source: alibaba/ROLL, requirements_torch260_vllm.txt
  target: torch==2.10.0
  pins: torch==2.6.0.* torchvision==0.21.0.* torchaudio==2.6.0.* deepspeed==0.16.4 accelerate==0.34.2
    numpy<2.0a0,>=1.25 datasets==3.1.0 peft==0.12.0 trl==0.9.6
roll-trainer-to-transformers-5:
  source: alibaba/ROLL, requirements_torch280_vllm.txt
  target: transformers==5.2.0
  pins: torch==2.8.0.* torchvision==0.23.0.* transformers==4.57.0 accelerate==0.34.2
    numpy<2.0a0,>=1.25 datasets==3.1.0 peft==0.12.0 trl==0.9.6
openrlhf-to-torch-2.10:
  source: OpenRLHF/OpenRLHF, requirements.txt
  target: torch==2.10.0
  pins: accelerate bitsandbytes datasets deepspeed==0.19.5 huggingface_hub>=1.0.0 peft torch torchdata
    transformers==5.15.0
