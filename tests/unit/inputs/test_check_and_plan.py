"""`check` and `plan` see the same packages in one file, and those are the ones that it was written with."""

import json
import random
from pathlib import Path

import pytest

from stackshake import cli
from stackshake.checking.matrix_breaks import KnownBreaks
from stackshake.matrix.load import load_matrix

RELEASES = {
    "vllm": ["0.8.5.post1", "0.11.0", "0.12.0"],
    "trl": ["0.18.2", "0.23.1", "0.27.0"],
    "transformers": ["4.56.2", "4.57.3", "5.0.0"],
    "deepspeed": ["0.17.6"],
}


def pinned(pins):
    return [f"{name}=={version}" for name, version in pins.items()]


def requirements(first, second, decoys):
    own = [*pinned(first), *(f"{pin}; os_name == 'nt'" for pin in pinned(decoys)), "-r sub/base.txt"]
    return {
        "r.txt": "\n".join(own),
        "sub/base.txt": "\n".join([*second, "-c c.txt"]),
        "sub/c.txt": "\n".join(pinned(second)),
    }


def pyproject(first, second, decoys):
    text = f'[project]\nname = "rl"\ndependencies = {pinned(first)}\n'
    text += f"optional-dependencies.old = {pinned(decoys)}\n"
    text += f"[dependency-groups]\ndev = {list(second)}\n[tool.uv]\noverride-dependencies = {pinned(second)}"
    return {"pyproject.toml": text}


def poetry(first, second, decoys):
    tables = {"dependencies": first, "group.train.dependencies": second, "group.old.dependencies": decoys}
    text = "[tool.poetry.group.old]\noptional = true\n"
    for key, pins in tables.items():
        text += f"[tool.poetry.{key}]\n" + "".join(
            f'{name} = "{version}"\n' for name, version in pins.items()
        )
    return {"pyproject.toml": text}


def pylock(first, second, decoys):
    rows = [(*pin, "==") for pin in (first | second).items()] + [(*pin, "!=") for pin in decoys.items()]
    table = '[[packages]]\nname = "{}"\nversion = "{}"\nmarker = "sys_platform {} \'linux\'"\n'
    return {"pylock.toml": "".join(table.format(*row) for row in rows)}


def conda(first, second, decoys):
    below = {name: decoys[name] for name in second}
    return {
        "environment.yml": json.dumps({"dependencies": [*pinned(first | below), {"pip": pinned(second)}]})
    }


@pytest.mark.parametrize("layout", [requirements, pyproject, poetry, pylock, conda])
@pytest.mark.parametrize("seed", range(4))
def test_both_see_what_the_file_installs(layout, seed, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    draw = random.Random(f"{layout.__name__} {seed}")
    names = draw.sample(list(RELEASES), draw.randint(2, 4))
    first, second, decoys = (
        {name: draw.choice(RELEASES[name]) for name in some} for some in (names[:1], names[1:], RELEASES)
    )
    files = layout(first, second, decoys)
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    main = next(iter(files))
    Path("matrix.yaml").write_text(f"stacks: [{{requirements: {main}}}]\npairs: none")

    cli.run(["check", main, "--offline", "--json"])
    checked = json.loads(capsys.readouterr().out)
    planned = KnownBreaks([], []).outcome(load_matrix().stacks[0])
    assert {name: line.exact for name, line in planned.sides[0].lines.items()} == first | second
    assert checked["packages"].items() >= (first | second).items()
    assert checked["packages"].keys() & RELEASES.keys() == planned.sides[0].versions.keys() & RELEASES.keys()
