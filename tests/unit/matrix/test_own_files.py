"""Reading the files that a stack names: environments and Dockerfiles."""

import json

import pytest

from stackshake import cli
from stackshake.errors import InputError
from stackshake.fleet.coverage import cover
from stackshake.fleet.shards import layer_key
from stackshake.matrix.load import load_matrix
from stackshake.matrix.select import select
from stackshake.pipeline.keys import planned_inputs
from stackshake.results.model import Cell

HASH = "ab" * 32


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(stack, files=(), more=""):
        for name, content in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        (tmp_path / "matrix.yaml").write_text(f"stacks: [{{name: a, {stack}}}]\n{more}")
        return load_matrix().stacks[0]

    return load


def texts(group):
    return [each.with_extras + each.specifier for each in group]


def inputs():
    return planned_inputs(load_matrix())["stack", "a"]


def test_a_requirements_file_with_all_that_pip_takes(load):
    train = f"""# training
-r ../base.txt
--constraint=pins.txt
--extra-index-url https://me:${{TOKEN}}@packages.example/simple  # ours
TRL[vLLM] == 0.18.2 \\
    --hash=sha256:{HASH}
pywin32==306 ; sys_platform == "win32"
-e git+https://me:hunter22@git.example/rl/verl.git@v0.6.1#egg=verl
git+ssh://git@git.example/rl/DeepSpeed.git
./wheels/kernels-1.0-py3-none-any.whl; python_version >= '3.10'
"""
    files = {
        "envs/train.txt": train,
        "base.txt": "vllm==0.11.0\n-r envs/train.txt",
        "envs/pins.txt": "numpy<2",
    }
    stack = load("requirements: envs/train.txt", files | {"wheels/kernels-1.0-py3-none-any.whl": "x"})
    file = stack.requirements
    assert texts(file.requirements) == [
        "vllm==0.11.0",
        "trl[vllm]==0.18.2",
        "pywin32==306",
        "verl",
        "",
        "kernels",
    ]
    assert (texts(file.constraints), file.requirements[1].hashes) == (["numpy<2"], (HASH,))
    assert str(file.requirements[1].place) == "envs/train.txt, line 5"
    assert stack.named == ("vllm", "trl", "verl", "deepspeed", "kernels")
    assert "hunter22" not in repr(stack) + json.dumps(stack.entry())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_means_the_same(load, encoding):
    text = f"vllm==0.11.0 \\\n  --hash=sha256:{HASH}\n# é\ntrl\n"
    plain = load("requirements: r.txt", {"r.txt": text}).entry()
    assert (
        load("requirements: .\\r.txt", {"r.txt": text.replace("\n", " \r\n").encode(encoding)}).entry()
        == plain
    )


def test_of_a_freeze_only_known_packages_are_named(load):
    freeze = (
        "".join(f"library{n}==1.0\n" for n in range(40)) + "trl==0.18.2\nsix @ file:///croot/six_1/work\n"
    )
    stack = load("requirements: freeze.txt", {"freeze.txt": freeze})
    assert stack.named == ("trl",)
    assert stack.requirements.notes[0].startswith("freeze.txt, line 42: six is left out")


def test_inputs_follow_what_the_files_mean(load):
    wheel = "k-1-py3-none-any.whl"
    load("requirements: a.txt", {"a.txt": f"-r b.txt\n./{wheel}", "b.txt": "torch==2.8.0", wheel: "1"})
    seen = [inputs()]
    load("requirements: a.txt", {"b.txt": "# ours\nTorch == 2.8.0\n"})
    assert inputs() == seen[0]
    for edit in ({"b.txt": "torch==2.7.1"}, {wheel: "2"}, {"a.txt": f"-r b.txt\n./{wheel}\n--pre"}):
        load("requirements: a.txt", edit)
        assert inputs() not in seen
        seen.append(inputs())


def test_a_variable_in_a_pin_is_taken_from_the_environment(load, monkeypatch):
    monkeypatch.setenv("VLLM", "0.11.0")
    assert texts(load("requirements: r.txt", {"r.txt": "vllm==${VLLM}"}).requirements.requirements) == [
        "vllm==0.11.0"
    ]


def test_only_a_public_index_can_be_spared_and_torchs_leaves_its_build(load):
    text = "--extra-index-url https://packages.example/simple\ntorch==2.8.0\n"
    assert load("requirements: r.txt", {"r.txt": text}).requirements.without_public_indexes() is None
    text += "--extra-index-url https://download.pytorch.org/whl/cu126"
    file = load("requirements: r.txt", {"r.txt": text}).requirements.without_public_indexes()
    assert (texts(file.requirements), file.indexes.extra) == (
        ["torch==2.8.0+cu126"],
        ("https://packages.example/simple",),
    )


def test_shards_and_merge_take_both_keys(load, tmp_path):
    load("requirements: r.txt}, {name: b, dockerfile: Dockerfile", {"r.txt": "torch", "Dockerfile": "FROM a"})
    matrix = load_matrix()
    assert len(set(map(layer_key(matrix), matrix.stacks))) == 2
    planned = planned_inputs(matrix)
    cells = [
        Cell(kind="stack", id=name, verdict="partial", inputs=min(planned["stack", name])) for name in "ab"
    ]
    (tmp_path / "Dockerfile").write_text("FROM b")
    coverage = cover(cells, select(load_matrix()), planned_inputs(load_matrix()))
    assert [cell.id for cell in coverage.outdated] == ["b"]


PROJECT = """[project]
name = "rl"
requires-python = ">=3.12"
dependencies = ["torch==2.8.0", "trl"]
[project.optional-dependencies]
serve = ["vllm==0.11.0"]
all = ["rl[serve]"]
[dependency-groups]
dev = ["pytest"]
[tool.uv]
override-dependencies = ["numpy==2.2.6"]
[tool.uv.sources]
torch = {index = "cuda"}
trl = {git = "https://git.example/trl", tag = "v1"}
[[tool.uv.index]]
name = "cuda"
url = "https://download.pytorch.org/whl/cu126"
explicit = true
"""


def test_a_project_with_its_extras_sources_and_python(load):
    stack = load("requirements: pyproject.toml, extras: all", {"pyproject.toml": PROJECT})
    file = stack.requirements
    assert texts(file.requirements) == ["torch==2.8.0+cu126", "trl", "vllm==0.11.0"]
    assert (file.requirements[1].url, texts(file.overrides)) == (
        "git+https://git.example/trl@v1",
        ["numpy==2.2.6"],
    )
    assert stack.versions["python"] == "3.12" and file.notes[-1].endswith("left out: dev")


def test_a_folder_gives_its_dependencies_and_is_named(load):
    file = load("requirements: r.txt", {"r.txt": "-e .[serve]", "pyproject.toml": PROJECT}).requirements
    assert [each.name for each in file.requirements] == ["torch", "trl", "vllm"]
    assert "r.txt, line 1: rl is left out" in file.notes[0]


CONDA = """name: rl
dependencies:
  - python=3.10.14=h955ad1f_1
  - pytorch::pytorch=2.7.1
  - cudatoolkit=11.8
  - pip
  - pip:
      - torch_npu==2.7.1  # Ascend
      - -r more.txt
"""


def test_a_conda_environment_wins_over_defaults_and_not_over_keys(load):
    files, defaults = (
        {"env.yml": CONDA, "more.txt": "trl"},
        "defaults: {python: 3.12, accelerator: cuda, trl: 0.1}",
    )
    stack = load("requirements: env.yml", files, defaults)
    assert sorted(texts(stack.requirements.requirements)) == ["torch-npu==2.7.1", "torch==2.7.1", "trl"]
    assert (stack.versions, stack.accelerator) == ({"python": "3.10"}, "ascend")
    assert load("requirements: env.yml, python: 3.12").versions == {"python": "3.12"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("r.txt", "torch\nvllm=0.11.0", "r.txt, line 2: .* a pin is written with =="),
        ("r.txt", "torch\nvllm 0.11.0", "r.txt, line 2: .* a pin is written with =="),
        ("r.txt", "\n-r gone.txt", "r.txt, line 2: cannot read .*gone.txt"),
        ("r.txt", "torch --upgrade", "r.txt, line 1: .*no such option"),
        ("r.txt", "torch --hash=sha256:abc", "r.txt, line 1: .*64 hexadecimal"),
        ("r.txt", f"torch\n--hash=sha256:{HASH}", "r.txt, line 2: .*backslash"),
        ("r.txt", "torch; python_version >> '3'", "r.txt, line 1: "),
        ("r.txt", "./gone-1-py3-none-any.whl", "r.txt, line 1: .*no wheel"),
        ("r.txt", "a @ https://me:hunter22/x@files.example/a-1-py3-none-any.whl", "line 1: .*percent-encode"),
        ("r.txt", "-r https://me:hunter22@files.example/r.txt", "line 1: .*keep a copy"),
        ("r.txt", "<<<<<<< HEAD", "r.txt, line 1: "),
        ("r.txt", "# nothing", "r.txt, line 1: the file lists no package"),
        ("r.txt", b"torch\n\xff\xfa", "r.txt, line 2: cannot read"),
        ("pyproject.toml", "[project]\nname = rl\n", "pyproject.toml, line 2: not valid TOML"),
        ("pyproject.toml", '[project]\ndependencies = [\n"torch",\n"vllm 1",\n]', "pyproject.toml, line 4: "),
        (
            "pyproject.toml",
            '[project]\ndependencies = "torch"',
            "line 2: project.dependencies must be a list",
        ),
        ("pyproject.toml", '[project]\ndynamic = ["dependencies"]', "line 2: its dependencies are dynamic"),
        (
            "uv.lock",
            'version = 1\nrequires-python = ">=3.10"\n[[package]]\nname = 3\n',
            "uv.lock, line [34]: ",
        ),
        ("env.yml", "dependencies:\n  - pip:\n    - torch\n    - vllm 1", "env.yml, line 4: "),
        ("env.yml", "dependencies:\n  - python=3.7\n  - pytorch", "the probes need 3.9"),
        ("env.yml", "dependencies:\n\t- python", "env.yml, line 2: a tab"),
        ("Dockerfile", "FROM a\nRUNN b", "Dockerfile, line 2: 'RUNN' is not an instruction"),
        ("Dockerfile", "ARG V\nFROM python:$V", "Dockerfile, line 2: give the ARG in python:.V a default"),
        ("Dockerfile", "# nothing", "Dockerfile, line 1: a Dockerfile needs a FROM"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(load, name, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(f"{'dockerfile' if name == 'Dockerfile' else 'requirements'}: {name}", {name: text})
    assert "hunter22" not in str(refusal.value)


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        ("requirements: gone.txt", "line 1: requirements: no file"),
        ("torch: 2.8.0, extras: [a]", "extras goes with requirements"),
        ("requirements: pyproject.toml, extras: [serv]", "did you mean 'serve'"),
        ("dockerfile: Dockerfile, vllm: 0.11.0", "built as it is and takes no vllm"),
        ("dockerfile: Dockerfile, context: gone", "context: no folder"),
        ("image: a, requirements: pyproject.toml", "takes no requirements"),
    ],
)
def test_keys_that_do_not_go_together(load, stack, message):
    with pytest.raises(InputError, match=message):
        load(stack, {"Dockerfile": "FROM a", "pyproject.toml": PROJECT})


def test_a_dockerfiles_images_and_context(load, tmp_path):
    text = "ARG BASE=cuda:12\nFROM ${BASE} AS build\nFROM build\n"
    text += "COPY --from=tools:1 /uv /\nCOPY \\\n # a\n x.sh /"
    file = load("dockerfile: docker/Dockerfile", {"docker/Dockerfile": text, "x.sh": ""}).dockerfile
    assert (file.images, file.context, file.needs_buildkit) == (("cuda:12", "tools:1"), tmp_path, None)
    assert (
        load("dockerfile: docker/Dockerfile", {"docker/x.sh": ""}).dockerfile.context == tmp_path / "docker"
    )
    assert load("dockerfile: docker/Dockerfile, context: .").dockerfile.context == tmp_path
    heredoc = load("dockerfile: D", {"D": "FROM a\nRUN <<EOF\npip install torch\nEOF\n"}).dockerfile
    assert heredoc.needs_buildkit == "D, line 2: <<EOF"


@pytest.mark.parametrize("source", [".", "src", "s*/*.py"])
def test_a_dockerfiles_inputs_follow_what_it_copies(load, source):
    files = {
        "Dockerfile": f"FROM a\nCOPY {source} /app/",
        "src/a.py": "1",
        ".dockerignore": "# big\n**/data\n",
    }
    load("dockerfile: Dockerfile", files)
    first = inputs()
    load(
        "dockerfile: Dockerfile",
        {"src/a/data/w": "", f"results/stack-a.{'0' * 12}.json": "", ".git/HEAD": ""},
    )
    assert inputs() == first
    load("dockerfile: Dockerfile", {"src/a.py": "2"})
    assert inputs() != first


@pytest.mark.parametrize(
    ("stack", "more", "warning"),
    [
        ("torch: 2.8.0", "exclude: [{torch: 2.7.1}]", "line 2: this item of exclude matches no stack"),
        ("torch: 2.8.0, python: 3.11.4", "", "a: Python 3.11.4: a patch release cannot be chosen"),
        (
            "torch: 2.8.0, env: {LD_LIBRARY_PATH: '/opt:$LD_LIBRARY_PATH'}",
            "",
            "$LD_LIBRARY_PATH is not expanded",
        ),
        ("torch: [2.7.1, 2.8.0], env: {PASSWORD: pa$SWORD}", "exclude: [{torch: 2.7.1}]", ""),
    ],
)
def test_what_has_no_effect_is_pointed_out(load, capsys, stack, more, warning):
    load(stack, more=more)
    assert cli.run(["plan"]) == 0
    said = capsys.readouterr().err
    assert warning in said and bool(said) == bool(warning)
