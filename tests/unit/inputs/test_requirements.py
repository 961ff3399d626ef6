"""Requirements files, conda's files, listings and project folders mean what they mean to their installers."""

import json
from pathlib import Path

import pytest

from stackshake.errors import InputError
from stackshake.inputs.read import is_environment_file, read_listing

HASH = "ab" * 32


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-r base.txt\nvllm==0.12.0", "trl==0.23.1 vllm==0.12.0"),
        ("--requirement=base.txt\n-rbase.txt\n-r r.txt", "trl==0.23.1"),
        ("-c base.txt\ntrl\nvllm", "trl==0.23.1 vllm"),
        ("-c base.txt\nvllm", "vllm"),
        ("-r file:base.txt", "trl==0.23.1"),
        ("trl>=0.20\nTRL<0.24\ntrl!=0.22.0", "trl!=0.22.0,<0.24,>=0.20"),
        ("## trl==0.27.0\ntrl==0.23.1 # trl==0.26.0\n\t#x \\\nvllm", "trl==0.23.1 vllm"),
        ("Flash_Attn === 2.8.3 --config-settings=a=b -C c=d --global-option x", "flash-attn==2.8.3"),
        (f"trl\\\n ==0.23.1 \\  \n  --hash sha256:{HASH} \\\n  # via x\n", "trl==0.23.1"),
        ("trl (==0.23.1)\rvllm\u00a0==\u00a00.12.0\r", "trl==0.23.1 vllm==0.12.0"),
        ("trl==0.1; sys_platform=='darwin'\ntrl==0.2; platform_machine=='x86_64'", "trl==0.2"),
        ("trl==0.1; extra=='a'\nvllm", "vllm"),
        ("trl @ git+https://git.example/trl.git@abc", "trl ?git:trl"),
        ("-e git+https://git.example/a.git#egg=trl", "trl ?git:trl"),
        ("git+https://git.example/trl.git ; os_name == 'nt'\nvllm", "vllm"),
        ("https://git.example/hf/trl/archive/main.zip", "trl ?url:trl"),
        ("trl @ hg+https://hg.example/x", "?location:trl"),
        ("trl @ file:///home/me/trl", "?folder:trl"),
        ("# Editable install with no version control (trl==0.23.1)\n-e /home/me/src", "?folder:trl"),
        ("-e ./gone/trl", "?location:trl"),
        ("./trl-0.23.1-py3-none-any.whl", "trl==0.23.1 ?location:trl"),
        ("https://files.example/vllm-0.12.0%2Bcu129-cp38-abi3-linux_x86_64.whl", "vllm==0.12.0+cu129"),
        ("vllm==${UNSET}\ntrl==${SET}\n${SET}", "trl==0.23.1 ?variable:vllm ?variable:"),
        ("-r https://files.example/r.txt\n-r ${UNSET}/r.txt", "?include: ?variable:"),
    ],
)
def test_a_requirements_file(read, summary, monkeypatch, text, expected):
    monkeypatch.setenv("SET", "0.23.1")
    assert summary(read({"r.txt": text, "base.txt": "trl==0.23.1"})) == expected


def test_a_line_knows_its_file_and_its_version_text(read):
    file = read({"r.txt": "-r sub/b.txt", "sub/b.txt": "# é\r\ntrl[a] >= 0.20, <0.24 ; os_name=='posix'\r\n"})
    place = file.wanted("3.11")["trl"].place
    assert str(place) == "sub/b.txt, line 2" and [path.name for path in file.files] == ["r.txt", "b.txt"]
    assert place.path.read_bytes().decode()[place.span.start : place.span.end] == ">= 0.20, <0.24"


def test_two_pins_of_one_package_are_a_contradiction(read):
    line = read({"r.txt": "trl==0.23.1\ntrl==0.27.0"}).wanted("3.11")["trl"]
    assert line.is_contradictory and line.exact is None


def test_each_python_that_markers_tell_apart_is_offered(read, summary):
    file = read({"r.txt": "vllm\ntrl==0.23.1; python_version >= '3.12'"})
    assert [summary(file, python) for python in file.pythons()] == ["vllm", "trl==0.23.1 vllm"]
    assert [str(line) for line in file.passed_over("3.11")] == ["trl==0.23.1"]
    assert read({"r.txt": "vllm\ntrl; python_version >= '3.14'"}).pythons() == ("3.11", "3.14")
    assert read({".python-version": "# ours\n3.13.2\n"}, "r.txt").pythons() == ("3.13",)


def test_a_wheel_for_one_python_settles_it(read):
    assert read({"r.txt": "https://files.example/a-1-cp312-cp312-linux_x86_64.whl"}).pythons() == ("3.12",)


@pytest.mark.parametrize(
    ("options", "buildable"),
    [
        ("", "a b"),
        ("--only-binary :all:", ""),
        ("--only-binary=A", "b"),
        ("--only-binary :all:\n--no-binary a", "a"),
        ("--no-binary a\n--only-binary :all:", ""),
        ("--only-binary :all:\n--only-binary :none:", "a b"),
    ],
)
def test_the_ban_on_source_builds(read, options, buildable):
    assert list(filter(read({"r.txt": f"{options}\na\nb"}).may_build, "ab")) == buildable.split()


@pytest.mark.parametrize(
    ("text", "build"),
    [
        ("torch==2.8.0+cpu", ("cpu", True)),
        ("-i https://download.pytorch.org/whl/cu126\ntorch", ("cu126", True)),
        ("--extra-index-url https://download.pytorch.org/whl/cu121/\nvllm", ("cu121", False)),
        ("-f https://mirror.example/pytorch-wheels/cu118/torch_stable.html\ntorch", ("cu118", False)),
        ("--extra-index-url https://download.pytorch.org/whl/cpu\ntorch", ("cpu", True)),
        ("torch==2.8.0", None),
    ],
)
def test_the_build_of_torch(read, text, build):
    chosen = read({"r.txt": text}).torch_build("3.11")
    assert (chosen and (chosen.name, chosen.is_binding)) == build


def test_a_compiled_file_tells_what_was_asked_for_and_overridden(read):
    text = """numpy==2.2.6
    # via
    #   -c pins.txt
    #   vllm
transformers==5.4.0
    # via
    #   --override overrides.txt
    #   vllm
trl==0.27.0  # via -r r.in
vllm==0.19.1
    # via rl (pyproject.toml)
"""
    file = read({"r.txt": text})
    assert (file.asked_for("3.11"), file.overridden) == ({"trl", "vllm"}, {"transformers"})


def test_too_many_includes_are_refused(read):
    with pytest.raises(InputError, match="limit of 100 included"):
        read({f"{number}.txt": f"-r {number + 1}.txt" for number in range(120)})


@pytest.mark.parametrize(
    ("dependencies", "expected"),
    [
        ("[pytorch=2.5.1, pytorch-cuda=11.8]", "torch==2.5.1+cu118"),
        ("[pytorch::pytorch=2.5.1=py3.11_cuda12.1_cudnn9.1.0_0]", "torch==2.5.1+cu121"),
        ("[pytorch=2.5.1, cpuonly]", "torch==2.5.1+cpu"),
        ("[pytorch-cpu=2.5.1]", "torch==2.5.1+cpu"),
        ("[pytorch=2.5.1, pytorch-cuda=11.8, pip: [torch==2.8.0]]", "torch==2.8.0"),
        ("[vllm=0.12, 'trl >=0.20,<0.24', sel(win): torch, pip: ]", "trl<0.24,>=0.20 vllm==0.12.*"),
        ("['vllm=0.11|0.12']", "vllm ?version:vllm"),
        ("[pip: [-r base.txt, '--pre', 'vllm==0.12.0 # ours']]", "trl==0.23.1 vllm==0.12.0"),
    ],
)
def test_a_conda_environment(read, summary, dependencies, expected):
    assert summary(read({"env.yml": f"dependencies: {dependencies}", "base.txt": "trl==0.23.1"})) == expected


def test_condas_choice_of_cuda_nccl_and_python(read):
    file = read(
        {"env.yml": "dependencies: [python=3.10, pytorch, cuda-version=12.6, nccl=2.27.3, pip: [vllm]]"}
    )
    lines = file.wanted("3.10")
    assert (file.pythons(), file.torch_build("3.10").name, file.nccl) == (("3.10",), "cu126", "2.27.3")
    assert file.on_conflict(lines["vllm"], lines["torch"]) == "replaces"
    assert read({"env.yml": "dependencies: [nccl=2.27.3, pip: [torch]]"}).nccl == ""


LISTINGS = {
    "pip freeze": "torch==2.8.0\n-e git+https://git.example/x@abc#egg=trl\nvllm==0.11.0\n",
    "pip list": "$ pip list\nPackage Version Editable project location\n------- ------- ---\n"
    "torch   2.8.0\ntrl     0.23.1  /src/trl\nvllm    0.11.0\n\n[notice] A new release of pip is available\n",
    "uv pip list": "Using Python 3.12.3 environment at: .venv\r\n"
    "Package Version Editable project location\r\n"
    "--- ---\r\ntorch 2.8.0\r\ntrl 0.23.1 /src/trl\r\nvllm 0.11.0\r\n",
    "pip list --format json": json.dumps(
        [
            {"name": "torch", "version": "2.8.0"},
            {"name": "trl", "version": "0.23.1", "editable_project_location": "/src"},
            {"name": "vllm", "version": "0.11.0"},
        ]
    ),
    "conda list": "# packages in environment at /opt/conda:\n#\n# Name Version Build Channel\n"
    "_libgcc_mutex 0.1 main\nca-certificates 2024.7.2 h06a4308_0\ntzdata 2024a h04d1e81_0\n"
    "pytorch 2.8.0 py311_0 pytorch\ntrl 0.23.1 dev_0 <develop>\nvllm 0.11.0 pypi_0 pypi\n",
    "conda list --export": "# platform: linux-64\npytorch=2.8.0=py311_0\ntrl=0.23.1=dev_0\n"
    "vllm=0.11.0=pypi_0\n",
    "conda env export": "name: rl\ndependencies:\n- pytorch=2.8.0=py311_0\n- pip:\n  - -e /src/trl\n"
    "  - vllm==0.11.0\n",
}


@pytest.mark.parametrize("command", LISTINGS)
def test_a_listing_means_the_same_piped_in_or_saved(read, command):
    for file in (read_listing(LISTINGS[command], "stdin"), read({"saved": LISTINGS[command]})):
        pins = {name: line.exact for name, line in file.wanted("3.11").items() if line.exact}
        assert pins == {"torch": "2.8.0", "vllm": "0.11.0"}
        assert [item.name for item in file.unread] == ["trl"]
    assert is_environment_file(Path("saved"))


def test_piped_text_opens_no_file_and_reads_no_variable(read, summary, monkeypatch):
    read({"base.txt": "trl==0.23.1", "pyproject.toml": '[project]\nname = "a"\ndependencies = ["peft"]'})
    monkeypatch.setenv("SET", "0.12.0")
    file = read_listing("-r base.txt\n-e .\nvllm==${SET}\ntorch==2.8.0", "stdin")
    assert (summary(file), file.files) == ("torch==2.8.0 ?include: ?location: ?variable:vllm", ())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("report.txt", "It hangs with\nvllm==0.11.0\ntrl==0.23.1\n"),
        ("report.md", "```\nvllm==0.11.0\n```\n"),
        ("versions.txt", "vllm 0.11.0, trl 0.23.1"),
        ("issue.txt", "From what I see, vllm 0.11.0 hangs"),
        ("Dockerfile.log", "Step 1/3 : FROM python"),
        ("setup.py", "install_requires=['vllm==0.11.0']"),
        ("Pipfile", '[packages]\nvllm = "==0.11.0"'),
        ("pixi.toml", '[project]\nname = "a"\n[pypi-dependencies]\nvllm = "==0.11.0"'),
        ("job.yaml", "image: vllm/vllm-openai:v0.11.0"),
    ],
)
def test_other_text_is_left_to_the_reader_of_reports(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert not is_environment_file(tmp_path / name) and read_listing(text, "stdin") is None


PROJECT = '[project]\nname = "rl"\ndependencies = ["vllm>=0.11", "peft"]\n'


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": PROJECT, "requirements.txt": "vllm==0.12.0\ntrl"}, "peft trl vllm==0.12.0"),
        ({"pyproject.toml": PROJECT, "requirements.txt": "vllm==0.9"}, "peft vllm==0.9 ?project:"),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": "trl", "requirements-dev.txt": "a"}, "trl"),
        ({"pyproject.toml": PROJECT, "requirements.txt": "-e ."}, "peft vllm>=0.11"),
        ({"environment.yml": "dependencies: [pip: [-r requirements.txt]]", "requirements.txt": "trl"}, "trl"),
        ({"requirements/train.txt": "trl"}, "trl"),
        ({"requirements.txt": "trl", "Dockerfile": "FROM vllm/vllm-openai:v0.12.0"}, "trl"),
        (
            {
                "requirements.txt": "trl",
                "Dockerfile": "FROM vllm/vllm-openai:v0.12.0\nCOPY . .\nRUN pip install -r requirements.txt",
            },
            "trl vllm==0.12.0",
        ),
    ],
)
def test_a_folder_without_a_lock(read, summary, files, expected):
    file = read(files, ".")
    assert summary(file) == expected
    told = " ".join([*map(str, file.files), *file.notes])
    assert all(name in told for name, text in files.items() if text != "[tool.ruff]")


def test_a_folder_with_several_candidates_names_them(read):
    with pytest.raises(InputError, match=r"name one of requirements-a\.txt, requirements-b\.txt, setup\.py"):
        read({"requirements-a.txt": "a", "requirements-b.txt": "b", "setup.py": ""}, ".")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.amd.toml", PROJECT),
        ("PYPROJECT.TOML", PROJECT),
        ("env.yml", "name: a\rdependencies: [vllm]"),
    ],
)
def test_a_file_is_known_under_another_name_or_line_end(read, name, text):
    assert "vllm" in read({name: text}).wanted("3.11") and is_environment_file(Path(name))
