import json
import subprocess
import sys

from stackshake.fleet.workflow import user_workflow
from stand_ins import write


def test_init_writes_a_matrix_that_plans(cli, tmp_path):
    assert cli("init").returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["matrix.yaml", "noxfile.py"]
    plan = json.loads(cli("plan", "--json").stdout)
    assert plan["stacks"][1] == {
        "id": "production",
        "accelerator": "cuda",
        "versions": {"python": "3.11", "vllm": "0.8.5.post1", "trl": "0.18.2"},
        "role": "trainer",
    }
    assert plan["pairs"] == [{"trainer": name, "server": "server"} for name in ("production", "candidate")]


def test_the_starters_commented_examples_are_valid(cli, tmp_path):
    cli("init")
    path = tmp_path / "matrix.yaml"
    path.write_text(path.read_text().replace("# - {", "- {"))
    write(tmp_path / "envs/train.txt", "torch==2.8.0")
    write(tmp_path / "docker/Dockerfile", "FROM example/train")
    assert "10 stacks" in cli("plan").stdout


def test_init_never_overwrites(cli, tmp_path):
    (tmp_path / "noxfile.py").write_text("# mine\n")
    (tmp_path / "matrix.yaml").symlink_to("elsewhere.yaml")
    done = cli("init", "--workflow")
    assert done.returncode == 0
    assert (tmp_path / "noxfile.py").read_text() == "# mine\n"
    assert (tmp_path / "matrix.yaml").is_symlink() and not (tmp_path / "elsewhere.yaml").exists()
    assert "def matrix(" in done.stdout
    assert (tmp_path / ".github/workflows/matrix.yml").read_text() == user_workflow()


def test_the_starter_noxfile_forwards_or_says_what_to_install(cli, tmp_path):
    def nox(*arguments, prelude=""):
        command = [
            sys.executable,
            "-c",
            f"import sys, nox.__main__; {prelude}nox.__main__.main()",
            *arguments,
        ]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    cli("init")
    forwarded = nox("-s", "publish", "--", "--help")
    assert forwarded.returncode == 0 and "Usage: stackshake publish" in forwarded.stdout
    alone = nox(prelude="sys.modules['stackshake'] = None; ")
    assert alone.returncode == 1
    assert "not installed beside nox" in alone.stderr and "Traceback" not in alone.stderr


def test_without_a_file_the_packages_own_is_planned(cli):
    assert "cuda-py3.10-torch2.2.2+cuda-py3.11-vllm0.11.0" in cli("plan").stdout


def test_bad_input_is_exit_2_with_nothing_on_standard_output(cli, tmp_path):
    (tmp_path / "matrix.yaml").write_text("stacks:\n  - toch: 2.8.0\n")
    for arguments, cause in (
        ((), "line 2: unknown key 'toch'"),
        (("-f", "gone.yaml"), "cannot read gone.yaml"),
    ):
        done = cli("plan", "--json", *arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr
