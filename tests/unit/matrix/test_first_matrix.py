"""`init` in a project that has files of its own, and finding the matrix file."""

from pathlib import Path

import pytest

from stackshake import cli
from stackshake.errors import InputError
from stackshake.matrix.load import load_matrix

PROJECT = '[project]\nname = "rl"\ndependencies = ["trl"]\n'


@pytest.fixture
def init(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def init(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        assert cli.run(["init"]) == 0
        return {stack.id: stack for stack in load_matrix().stacks}

    return init


def test_the_projects_pins_and_code_are_the_production_stack(init):
    code = dict.fromkeys(["rl/__init__.py", "tests/__init__.py", "a: b.py", "setup.py"], "")
    stacks = init({"pyproject.toml": PROJECT, "requirements.txt": "vllm==0.11.0\ntrl==0.23.1"} | code)
    production, candidate = stacks["production"].entry(), stacks["candidate"].entry()
    assert (production["requirements"], production["code"]) == ("requirements.txt", ["a: b.py", "rl"])
    assert candidate == production | {"name": "candidate", "vllm": "latest"}


def test_a_dockerfile_is_the_production_stack(init):
    stacks = init({"docker/Dockerfile": "FROM vllm/vllm-openai:v0.11.0"})
    assert [stack.dockerfile.name for stack in stacks.values()] == ["docker/Dockerfile"]


def test_files_that_cannot_be_used_are_named_and_give_the_example(init, capsys):
    assert "server" in init({"requirements.txt": "vllm=0.11.0"})
    assert "not from your files: requirements.txt, line 1" in capsys.readouterr().out


def test_matrix_yml_is_the_matrix_file_too(init):
    assert list(init({"matrix.yml": "stacks: [{name: ours, torch: 2.8.0}]"})) == ["ours"]
    Path("matrix.yaml").write_text("stacks: [{torch: 2.8.0}]")
    with pytest.raises(InputError, match=r"both matrix\.yaml and matrix\.yml"):
        load_matrix()


def test_code_is_found_from_the_matrix_file(tmp_path):
    (tmp_path / "src").mkdir()
    path = tmp_path / "matrix.yaml"
    path.write_text("defaults: {code: src/}\nstacks: [{torch: 2.8.0}, {image: a}, {vllm: 0.11.0, code: []}]")
    assert [stack.code for stack in load_matrix(path).stacks] == [(tmp_path / "src",)] * 2 + [()]
    path.write_text("stacks:\n- {torch: 2.8.0, code: [train.py]}")
    with pytest.raises(InputError, match="line 2: code: no file or folder"):
        load_matrix(path)


def test_condas_cuda_and_nccl_are_the_stacks(tmp_path):
    (tmp_path / "env.yml").write_text("dependencies: [pytorch=2.5.1, pytorch-cuda=11.8, nccl=2.27.3]")
    (tmp_path / "matrix.yaml").write_text("stacks: [{requirements: env.yml}]")
    (stack,) = load_matrix(tmp_path / "matrix.yaml").stacks
    assert (stack.versions["nccl"], stack.requirements.requirements[0].exact) == ("2.27.3", "2.5.1+cu118")
