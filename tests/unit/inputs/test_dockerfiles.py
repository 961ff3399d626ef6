"""A Dockerfile's environment is what its last stage ends up with."""

import pytest

from stackshake.errors import InputError
from stackshake.matrix.dockerfile import read_dockerfile

FILES = {
    "requirements.txt": "trl==0.23.1\n",
    "envs/pins.txt": "vllm==0.12.0\n",
    "setup.sh": "#!/bin/bash\nset -e\nV=${1:-0.1}\npip install \\\n  trl==$V vllm==$VLLM\n",
    "environment.yml": "name: rl\ndependencies: [python=3.10, pip: [trl==0.23.1]]\n",
    "pyproject.toml": '[project]\nname = "rl"\ndependencies = ["trl==0.23.1"]\n'
    'optional-dependencies.serve = ["vllm==0.12.0"]\n[dependency-groups]\ndev = ["pytest"]\n',
}
BOTH = "trl==0.23.1 vllm==0.12.0"

# What follows FROM python:3.11, and what the image then has.
STEPS = {
    "RUN pip3 install --no-cache-dir -qU 'trl[vllm] == 0.23.1' \\\n # vllm==0.1\n\n  vllm==0.12.0 # x": BOTH,
    'run ["python", "-m", "pip", "install", "trl==0.23.1", "vllm==0.12.0"]': BOTH,
    'RUN ["/bin/bash", "-lc", "pip install \\"trl==0.23.1\\" vllm==0.12.0"]': BOTH,
    "RUN --mount=type=cache,target=/c MAX_JOBS=4 sudo -H /usr/bin/pip "
    "install trl==0.23.1;pip install vllm==0.12.0": BOTH,
    "RUN uv --no-cache pip install --system --index-strategy "
    "unsafe-best-match trl==0.23.1 vllm==0.12.0 2>&1|tee x": BOTH,
    "RUN <<EOF\nset -e\n# pip install torch\npip install \\\n "
    "trl==0.23.1\npip install vllm==0.12.0\nEOF": BOTH,
    'RUN <<-"EOF" bash -eux -o pipefail\n\tpip install trl==0.23.1 vllm==0.12.0\n\tEOF': BOTH,
    "RUN python <<EOF\nfrom x import y\npip install torch\nEOF\nRUN pip install trl": "trl",
    "RUN echo 'pip install torch' && pip download vllm && pip install --dry-run a && pip install trl": "trl",
    "RUN pip install trl\nCMD pip install torch\nONBUILD RUN pip install vllm": "trl",
    "RUN pip install trl>=0.27": "trl",
    # Variables
    "ARG T=0.23.1\nENV V=0.12.0 W=$V\nRUN pip install trl==$T vllm==${V}": BOTH,
    'ENV P "trl==0.23.1 vllm==0.12.0"\nRUN pip install $P': BOTH,
    "ARG T\nARG V=\nRUN pip install trl==${T:-0.23.1} vllm==${V:-0.12.0} ${T:+torch}": BOTH,
    "ENV T=0.23.1\nARG T=0.1\nRUN export V=v0.12.0; pip install trl==$T vllm==${V#v}": BOTH,
    "ARG PIP='python -m pip'\nRUN $PIP install trl": "trl",
    "RUN V=1\nRUN pip install vllm==$V trl": "trl ?variable:vllm",
    "RUN pip install vllm==0.1\nARG V\nRUN pip install vllm==${V}": "?variable:vllm",
    "RUN pip install $(cat list | tr '\\n' ' ') `x`": "?variable:",
    "RUN cat list | xargs pip install": "?command:",
    # The order of installs
    "RUN pip install trl==0.1 vllm==0.12.0\nRUN pip install trl==0.23.1": BOTH,
    "RUN pip install trl==0.23.1\nRUN pip install trl 'trl>=0.20'": "trl==0.23.1",
    "RUN pip install trl==0.23.1\nRUN pip install 'trl>=0.27'": "trl>=0.27",
    "RUN pip install 'trl<0.24'\nRUN pip install 'trl>=0.20'": "trl<0.24,>=0.20",
    "RUN pip install trl==0.23.1\nRUN pip install --upgrade trl": "trl",
    "RUN pip install trl==0.1 vllm && pip uninstall -y TRL": "vllm",
    "RUN pip install trl==0.1\nRUN pip install git+https://git.example/trl@main": "trl ?git:trl",
    "RUN pip install git+https://git.example/trl\nRUN pip install trl==0.23.1": "trl==0.23.1",
    "RUN pip install trl==0.23.1 || pip install trl==0.1": "trl==0.23.1",
    # Conditions
    'ARG G=1\nRUN if [ "$G" = 1 ]; then pip install vllm; else pip '
    "install torch; fi; pip install trl": "trl vllm",
    "ARG G=c\n"
    "RUN if [ $G = a ]; then pip install a; elif [[ $G == b ]]; then "
    "pip install b; else pip install c; fi": "c",
    'ARG G=0\nRUN [ "$G" = 1 ] && cd x && pip install vllm || pip install trl': "trl",
    'RUN if [ "$TARGETARCH" != x ] && [ -f y ]; then pip install vllm; fi': "?command:",
    "RUN for i in 1 2; do pip install vllm && break || sleep 9; done && pip install trl": "trl vllm",
    "ENV P=a\nRUN for P in trl vllm; do pip install $P; done": "?variable:",
    "RUN while read x; do pip install vllm; done": "?command:",
    "RUN pip install trl\nRUN python -m venv --system-site-packages v && v/bin/pip install vllm": "trl vllm",
    "RUN case $X in a) pip install vllm ;; *) true ;; esac; pip install trl": "trl ?command:",
    # Files
    "COPY requirements.txt /tmp/r.txt\nCOPY envs /e\nRUN pip install "
    "-r/tmp/r.txt --requirement=/e/pins.txt": BOTH,
    "WORKDIR /app\nCOPY . .\nRUN (cd envs && pip install -c pins.txt "
    "vllm) && pip install -r requirements.txt": BOTH,
    'COPY ["req*.txt", "envs/pins.txt", "/x/"]\nWORKDIR /x\nRUN pip '
    "install -r requirements.txt -r pins.txt": BOTH,
    "RUN --mount=type=bind,source=envs/pins.txt,target=/p.txt pip install -r /p.txt": "vllm==0.12.0",
    "COPY envs/pins.txt /c\nENV PIP_CONSTRAINT=/c\nRUN pip install vllm": "vllm==0.12.0",
    "COPY <<EOF /r.txt\ntrl==0.23.1\nEOF\nRUN echo vllm==0.12.0 >> /r.txt && pip install -r /r.txt": BOTH,
    "RUN cat > r.txt <<'EOF' && pip install -r r.txt\ntrl==0.23.1\nvllm==0.12.0\nEOF": BOTH,
    "RUN printf 'trl==0.23.1\\nvllm==0.12.0\\n' > r.txt && pip install -r r.txt": BOTH,
    "COPY . .\nRUN echo vllm==0.12.0 >> requirements.txt && pip install -r requirements.txt": BOTH,
    "RUN pip install -r requirements.txt": "?include:",
    "COPY . .\nRUN if [ -f envs/pins.txt ]; then pip install -r envs/pins.txt; fi": "vllm==0.12.0",
    "COPY . .\nRUN sed -i s/23/27/ requirements.txt && pip install -r requirements.txt": "?include:",
    "COPY setup.sh /\nENV VLLM=0.12.0\nRUN bash /setup.sh 0.23.1": BOTH,
    "RUN ./install_deps.sh": "?command:",
    "RUN git clone -b v0.12.0 https://git.example/vllm.git v && cd v && pip install -e .": "vllm ?git:vllm",
    "RUN wget x && pip install /tmp/flash_attn-2.8.3-cp311-cp311-linux_x86_64.whl": "flash-attn==2.8.3",
    "RUN pip install /wheels/vllm-*.whl": "?location:vllm",
    # Projects, and other installers
    "COPY . /app\nRUN pip install -e '/app[serve]'": BOTH,
    "COPY . .\nRUN uv sync --no-dev --extra serve": BOTH,
    "COPY . .\nRUN uv sync --extra serve && uv sync && uv pip install peft": "peft pytest trl==0.23.1",
    "COPY . .\nRUN uv pip install --system -r pyproject.toml --extra serve": BOTH,
    "RUN uv sync": "?command:",
    "RUN conda install -y -c pytorch pytorch=2.5.1 pytorch-cuda=12.1": "torch==2.5.1+cu121",
    "COPY . .\nRUN conda env create -f environment.yml\nRUN conda run -n rl pip install vllm==0.12.0": BOTH,
    "RUN conda create -n a python=3.12 && . activate a && pip install trl\n"
    "RUN /opt/conda/envs/a/bin/pip install vllm": "trl vllm",
    "RUN pipenv install --system": "?command:",
    "RUN gosu me pip install vllm": "?command:",
    "RUN uv tool install ruff && pipx install vllm": "?command:",
    "RUN eval 'pip install' trl": "trl",
    "RUN pip install --no-index -f /wheels vllm": "vllm ?command:",
    "RUN pip install -t /x trl\nFROM python\nCOPY --from=first /x /y": "trl",
    "RUN pip install torch==2.8.0 -i https://download.pytorch.org/whl/cu126\n"
    "RUN pip install torch==2.8.0": "torch==2.8.0+cu126",
    "RUN uv pip install torch==2.8.0 --torch-backend=cpu": "torch==2.8.0+cpu",
    # Environments and stages
    "RUN python -m venv /v\nENV PATH=/v/bin:$PATH\nRUN pip install "
    "trl==0.23.1 && /v/bin/pip install vllm==0.12.0": BOTH,
    "RUN uv venv /a && uv venv /b && uv pip install -p /a trl && . "
    "/b/bin/activate && pip install vllm": "vllm ?command:",
    "RUN pip install torch\nFROM python:3.11\nRUN pip install trl": "trl",
    "RUN pip install trl==0.23.1\nENV V=0.12.0\nARG T=1\nFROM "
    "first\nRUN pip install vllm==$V ${T:+torch}": BOTH,
    "RUN python -m venv /v && /v/bin/pip install trl\nFROM python:3.11\nCOPY --from=first /v /v": "trl",
    "RUN pip install trl\nFROM python:3.11\nCOPY --from=0 /usr/local/lib/python3.11/site-packages /s": "trl",
    "RUN pip install torch\nCOPY . /c\nFROM python\nCOPY --from=first /c/envs /e\n"
    "RUN pip install -r /e/pins.txt": "vllm==0.12.0",
}


@pytest.mark.parametrize("steps", STEPS)
def test_what_a_build_installs(read, summary, steps):
    for newline in ("\n", "\r\n"):
        text = f"FROM python:3.11 AS first\n{steps}\n".replace("\n", newline)
        assert summary(read({"Dockerfile": text} | FILES)) == STEPS[steps]


@pytest.mark.parametrize(
    ("start", "expected", "python"),
    [
        ("ARG TAG=v0.12.0\nFROM --platform=$BUILDPLATFORM vllm/vllm-openai:${TAG}", "vllm==0.12.0", "3.12"),
        ("FROM ${BASE:-mirror.example:5000/vllm/vllm-openai:v0.8.5.post1}", "vllm==0.8.5.post1", "3.12"),
        ("FROM vllm/vllm-openai", "vllm", "3.12"),
        ("FROM vllm/vllm-openai:nightly", "?image:", None),
        ("ARG TAG\nFROM vllm/vllm-openai:$TAG", "?variable:vllm", None),
        ("FROM pytorch/pytorch:2.8.0-cuda12.6-cudnn9-runtime", "torch==2.8.0+cu126", None),
        ("FROM nvcr.io/nvidia/pytorch:25.05-py3", "?image:", None),
        ("FROM ours/rl:cu126-torch2.7-vllm0.10.0-py310", "torch==2.7.* vllm==0.10.0 ?image:", "3.10"),
        ("FROM python:3.13.1-slim", "", "3.13"),
        ("FROM nvidia/cuda:12.8.1-devel-ubuntu22.04\nRUN python3.10 -m pip install -U pip", "pip", "3.10"),
        ("# escape=`\nFROM python:3.11\nRUN pip install `\n  pip", "pip", "3.11"),
    ],
)
def test_what_a_base_image_brings(read, summary, start, expected, python):
    file = read({"Dockerfile": f"{start}\nRUN pip install a"})
    assert (summary(file), file.stated_python) == (f"a {expected}".strip(), python)


def test_what_happens_where_two_installs_disagree(read):
    steps = (
        "RUN pip install torch==2.4.0\nRUN pip install vllm peft\nRUN pip install --no-deps trl numpy==1.26.4"
    )
    file = read({"Dockerfile": f"FROM python\n{steps}"})
    lines = file.wanted("3.11")
    pairs = [("vllm", "torch"), ("vllm", "peft"), ("vllm", "numpy"), ("trl", "peft")]
    outcomes = [file.on_conflict(lines[package], lines[dependency]) for package, dependency in pairs]
    assert outcomes == ["replaces", "refuses", "keeps", "keeps"]


def test_a_default_in_from_counts_as_a_base(tmp_path):
    (tmp_path / "Dockerfile").write_text("ARG BASE\nFROM ${BASE:-python:3.11}\n")
    assert read_dockerfile(tmp_path, "Dockerfile").images == ("python:3.11",)


def test_a_file_that_grows_without_end_is_cut_short(read, summary):
    doubling = "ENV A=x\n" + "ENV A=$A$A\n" * 60 + "RUN pip install $A\n"
    assert summary(read({"Dockerfile": f"FROM python\n{doubling}"})) == "?variable:"
    with pytest.raises(InputError, match="over the limit of 100 stages"):
        read({"Dockerfile": "FROM python\n" * 101})
