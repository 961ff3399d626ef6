"""pyproject.toml and its locks."""

import pytest

from stackshake.errors import InputError
from stackshake.inputs.poetry import alternatives
from stackshake.matrix.load import load_matrix

HASH = "ab" * 32
HEAD = '[project]\nname = "rl"\nversion = "1"\ndependencies = ["torch==2.8.0", "ourlib"]\n'
PARTS = """[project.optional-dependencies]
dev = ["from-extra"]
serve = ["vllm"]
all = ["rl[serve]; sys_platform == 'linux'", "RL[dev]; sys_platform == 'darwin'"]
[dependency-groups]
dev = ["pytest"]
ci = [{include-group = "dev"}, "nox"]
old = ["trl==0.1"]
new = ["trl==0.2"]
"""
CONFLICTS = '[tool.uv]\ndefault-groups = ["old"]\nconflicts = [[{group = "old"}, {group = "new"}]]\n'


@pytest.mark.parametrize(
    ("more", "parts", "added"),
    [
        ("", {}, "pytest ?project:"),
        ("", {"extras": ["all"]}, "pytest vllm"),
        ("", {"extras": ["dev"]}, "from-extra pytest ?project:"),
        (CONFLICTS, {"groups": ["ci"]}, "nox pytest trl==0.1"),
        (CONFLICTS, {"groups": ["new"]}, "trl==0.2"),
        ('[tool.uv]\ndev-dependencies = ["ruff"]', {}, "pytest ruff ?project:"),
    ],
)
def test_extras_and_groups_are_apart(read, summary, more, parts, added):
    file = read({"pyproject.toml": HEAD + PARTS + more}, **parts)
    assert set(summary(file).split()) == {"ourlib", "torch==2.8.0", *added.split()}


def test_conflicting_or_unknown_parts_are_refused(read):
    with pytest.raises(InputError, match="new and old are declared as conflicting"):
        read({"pyproject.toml": HEAD + PARTS + CONFLICTS}, groups=["old", "new"])
    with pytest.raises(InputError, match="did you mean 'serve'"):
        read({}, "pyproject.toml", extras=["serv"])


@pytest.mark.parametrize(("dev", "installed"), [("pytest", False), ("trl", True)])
def test_a_stack_has_the_dev_group_only_where_that_holds_part_of_it(read, dev, installed):
    stacks = "defaults: {requirements: pyproject.toml}\nstacks: [{name: a}, {name: b, groups: dev}]"
    read({"pyproject.toml": f'{HEAD}[dependency-groups]\ndev = ["{dev}"]', "matrix.yaml": stacks})
    assert [dev in stack.named for stack in load_matrix().stacks] == [installed, True]


def index(name, url, more=""):
    return f'[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\n{more}\n'


def test_uvs_indexes_keep_their_meaning(read):
    text = HEAD + '[tool.uv.sources]\nOurLib = {index = "ours"}\n'
    text += index("ours", "https://ours.example/simple", "explicit = true")
    text += index("last", "https://last.example/simple", "default = true")
    text += index("first", "https://first.example/simple")
    file = read({"pyproject.toml": text})
    lines, indexes = file.wanted("3.11"), file.indexes
    assert (lines["ourlib"].index.url, lines["torch"].index) == ("https://ours.example/simple", None)
    assert (indexes.extra, indexes.default) == (
        ("https://first.example/simple",),
        "https://last.example/simple",
    )
    assert (indexes.strategy, indexes.explicit) == ("first-index", ("https://ours.example/simple",))


@pytest.mark.parametrize(
    ("more", "build"),
    [
        (index("t", "https://download.pytorch.org/whl/cu126"), "cu126"),
        (index("t", "https://download.pytorch.org/whl/cu126", "explicit = true"), None),
        (index("p", "https://pypi.org/simple") + index("t", "https://download.pytorch.org/whl/cu126"), None),
        ('[tool.uv]\nextra-index-url = ["https://download.pytorch.org/whl/cpu"]', "cpu"),
        (
            '[tool.uv.sources]\ntorch = [{index = "a", marker = "sys_platform == \'linux\'"},\n'
            '{index = "b", marker = "sys_platform != \'linux\'"}]\n'
            + index("b", "https://download.pytorch.org/whl/cpu", "explicit = true")
            + index("a", "https://download.pytorch.org/whl/cu128", "explicit = true"),
            "cu128",
        ),
    ],
)
@pytest.mark.parametrize("torch", ["torch==2.8.0", "torch>=2"])
def test_pytorchs_index_chooses_the_build(read, more, build, torch):
    chosen = read({"pyproject.toml": HEAD.replace("torch==2.8.0", torch) + more}).torch_build("3.11")
    assert (chosen and chosen.name) == build


def test_overrides_constraints_and_bans(read, summary):
    text = """[tool.uv]
override-dependencies = ["torch==2.9.0", "ourlib; sys_platform == 'never'", "transformers>=5"]
constraint-dependencies = ["numpy<2", "other @ git+https://git.example/other"]
no-build-package = ["Our_Lib"]
exclude-newer = "2025-10-01"
"""
    file = read({"pyproject.toml": HEAD + text})
    assert (summary(file), file.exclude_newer) == ("torch==2.9.0", "2025-10-01")
    assert list(map(str, file.limits("3.11").values())) == ["transformers>=5", "numpy<2", "other"]
    assert file.on_conflict(None, file.wanted("3.11")["torch"]) == "keeps"
    assert (file.may_build("our-lib"), file.may_build("numpy")) == (False, True)
    assert not read({"uv.toml": "no-build = true"}, "pyproject.toml").may_build("numpy")


def test_a_workspace_is_read_from_its_root_or_a_member(read, summary):
    root = (
        HEAD
        + '[tool.uv]\nconstraint-dependencies = ["trl<0.24"]\n[tool.uv.workspace]\nmembers = ["libs/*"]\n'
    )
    files = {
        "pyproject.toml": root + "[tool.uv.sources]\nourlib = {workspace = true}\n",
        "libs/x/pyproject.toml": '[project]\nname = "ourlib"\ndependencies = ["trl"]',
    }
    assert summary(read(files)) == "torch==2.8.0 trl<0.24"
    assert summary(read({}, "libs/x")) == "trl<0.24"


def test_dynamic_dependencies_come_from_files_or_are_unread(read, summary):
    text = '[project]\nname = "rl"\ndynamic = ["dependencies", "optional-dependencies"]\n'
    assert summary(read({"pyproject.toml": text})) == "?dynamic:"
    text += '[tool.setuptools.dynamic]\ndependencies.file = "a.txt"\noptional-dependencies.x.file = ["b.txt"]'
    assert (
        summary(read({"pyproject.toml": text, "a.txt": "trl", "b.txt": "vllm"}, extras=["x"])) == "trl vllm"
    )


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        ("^1.2.3", "<2,>=1.2.3"),
        ("^0.23.1", "<0.24,>=0.23.1"),
        ("^0.0.3", "<0.0.4,>=0.0.3"),
        ("^0", "<1,>=0"),
        ("~1.2.3", "<1.3,>=1.2.3"),
        ("~1", "<2,>=1"),
        ("~=1.2", "~=1.2"),
        ("*", ""),
        ("1.2.*", "==1.2.*"),
        ("=2.8.0+cu126", "==2.8.0+cu126"),
        (">= 1.2 < 1.5", "<1.5,>=1.2"),
    ],
)
def test_poetrys_constraints(constraint, expected):
    assert alternatives(constraint) == [expected]


POETRY = """[tool.poetry.dependencies]
python = ">=3.12,<3.12.1 || >3.12.1,<3.13"
torch = {version = "2.8.0", source = "cuda"}
trl = [{version = "0.1", python = "<3.12"}, {version = "^0.23.1", python = "^3.12"}]
vllm = {version = "0.12.0", optional = true}
kernels = {git = "git@git.example:rl/kernels.git", branch = "main"}
[tool.poetry.extras]
serve = ["vllm"]
[tool.poetry.group.test.dependencies]
pytest = "*"
[tool.poetry.group.docs]
optional = true
dependencies = {mkdocs = "*"}
[[tool.poetry.source]]
name = "cuda"
url = "https://download.pytorch.org/whl/cu126"
priority = "explicit"
"""


def test_a_poetry_project(read, summary):
    file = read({"pyproject.toml": POETRY})
    assert file.pythons() == ("3.12",)
    assert summary(file) == "kernels pytest torch==2.8.0+cu126 trl<0.24,>=0.23.1 ?git:kernels"
    more = read({}, "pyproject.toml", extras=["serve"], groups=["docs"])
    assert more.wanted("3.12").keys() - file.wanted("3.12").keys() == {"vllm", "mkdocs"}
    with pytest.raises(InputError, match=r"pyproject.toml, line 2: cannot read 'trl = latest'"):
        read({"pyproject.toml": '[tool.poetry.dependencies]\ntrl = "latest"'})


def poetry_package(name, version, more=""):
    return f'[[package]]\nname = "{name}"\nversion = "{version}"\npython-versions = ">=3.8"\n{more}\n'


def test_a_lock_of_poetry_2(read, summary):
    text = poetry_package("torch", "2.8.0", 'groups = ["main"]\nmarkers = "sys_platform == \'linux\'"')
    text += poetry_package("torch", "2.2.2", 'groups = ["main"]\nmarkers = "sys_platform == \'darwin\'"')
    text += poetry_package(
        "vllm", "0.11.0", 'optional = true\ngroups = ["main"]\nmarkers = "extra == \'serve\'"'
    )
    text += poetry_package(
        "colorama", "0.4", 'groups = ["main", "dev"]\nmarkers = {main = "os_name == \'nt\'"}'
    )
    text += poetry_package(
        "ourlib", "1.0", 'groups = ["main"]\nsource = {type = "legacy", url = "https://ours.example"}'
    )
    text += '[extras]\nserve = ["vllm"]\n[metadata]\npython-versions = "^3.12"\n'
    file = read({"poetry.lock": text})
    assert (file.pythons(), summary(file)) == (("3.12",), "colorama==0.4 ourlib==1.0 torch==2.8.0 ?project:")
    assert file.wanted("3.12")["ourlib"].index.url == "https://ours.example"
    assert "vllm==0.11.0" in summary(read({}, "poetry.lock", extras=["serve"]))


def test_an_older_poetry_lock_takes_its_markers_from_what_requires_a_package(read, summary):
    needs = """[package.dependencies]
pywin32 = {version = "*", markers = "sys_platform == 'win32'"}
numpy = [{version = "<2", markers = "python_version == '3.8'"}, {version = ">=2", python = ">3.8"}]
"""
    text = poetry_package("trl", "0.23.1", needs) + poetry_package("pywin32", "306")
    text += (
        poetry_package("numpy", "1.24.4") + poetry_package("numpy", "2.2.6") + poetry_package("mkdocs", "1.0")
    )
    text += '[metadata]\npython-versions = ">=3.8"\n'
    assert summary(read({"poetry.lock": text})) == "mkdocs==1.0 numpy==2.2.6 trl==0.23.1"
    docs = 'group.docs = {optional = true, dependencies = {mkdocs = "*"}}'
    file = read({"pyproject.toml": '[tool.poetry]\ndependencies.trl = "^0.27"\n' + docs}, ".")
    assert summary(file) == "numpy==2.2.6 trl==0.23.1 ?project:"
    assert "lock it again" in file.unread[0].reason


PYLOCK = f"""lock-version = "1.0"
requires-python = ">=3.12"
extras = ["serve"]
dependency-groups = ["dev"]
default-groups = ["default"]
[[packages]]
name = "torch"
version = "2.8.0"
marker = "sys_platform == 'linux' and 'default' in dependency_groups"
wheels = [{{url = "https://files.example/torch-2.8.0-py3-none-any.whl", hashes = {{sha256 = "{HASH}"}}}}]
[[packages]]
name = "vllm"
version = "0.11.0"
marker = "'serve' in extras"
[[packages]]
name = "pytest"
version = "8.0"
marker = "'dev' in dependency_groups"
[[packages]]
name = "trl"
vcs = {{type = "git", url = "https://git.example/trl", commit-id = "abc"}}
[[packages]]
name = "rl"
directory = {{path = ".", editable = true}}
"""


def test_a_standard_lock(read, summary):
    file = read(
        {"pylock.toml": PYLOCK, "matrix.yaml": "stacks: [{requirements: pylock.toml, extras: serve}]"}
    )
    assert summary(file) == "torch==2.8.0 trl ?git:trl"
    assert (file.wanted("3.12")["torch"].hashes, file.requirements[1].place.line) == ((HASH,), 19)
    assert load_matrix().stacks[0].named == ("torch", "vllm", "trl")


def uv_package(name, version, more="", source='registry = "https://pypi.org/simple"'):
    return f'\n[[package]]\nname = "{name}"\nversion = "{version}"\nsource = {{ {source} }}\n{more}\n'


@pytest.mark.parametrize("revision", ["", "revision = 3\n"])
def test_a_large_lock_of_an_older_uv_is_read_whole(read, revision):
    names = [f"p{number}" for number in range(60)]
    needs = ", ".join(f'{{ name = "{name}" }}' for name in names)
    text = f'version = 1\n{revision}requires-python = ">=3.11"\n'
    text += uv_package("rl", "1", f"dependencies = [{needs}]", 'virtual = "."')
    text += "".join(uv_package(name, "1.0", "# " + "x" * 10_000) for name in names)
    assert len(text) > 512 * 1024 and set(read({"uv.lock": text}).wanted("3.11")) == set(names)


def test_a_part_of_a_uv_lock_gives_all_its_packages(read, summary):
    text = 'version = 1\n[manifest]\noverrides = [{ name = "transformers", specifier = ">=5.4.0" }]\n'
    text += uv_package("transformers", "5.4.0")
    text += uv_package("trl", "0.23.1", source='git = "https://git.example/trl?rev=main#abc"')
    file = read({"uv.lock": text})
    assert (summary(file), file.overridden) == ("transformers==5.4.0 trl ?git:trl", {"transformers"})
    assert file.unread[0].version == "0.23.1"
    with pytest.raises(InputError, match="no extra or dependency group 'serve'"):
        read({}, "uv.lock", extras=["serve"])


@pytest.mark.parametrize(
    ("name", "text", "digest"),
    [
        (
            "env.yml",
            "dependencies:\n- python=3.11\n- pytorch=2.5.1\n- numpy\n- mkl=1.2\n- pip:\n  - trl==0.2\n",
            "468b7a5f2c567769",
        ),
        (
            "pyproject.toml",
            """[project]
name="a"
dependencies=["torch==2.8.0","x; os_name=='posix'"]
[tool.uv.sources]
torch=[{index="c",marker="sys_platform=='linux'"}]
[[tool.uv.index]]
name="c"
url="https://download.pytorch.org/whl/cu126"
explicit=true
""",
            "22b6bec42a6d7dcc",
        ),
    ],
)
def test_a_file_has_the_digest_that_released_versions_stored_in_its_lock(read, name, text, digest):
    read({name: text, "matrix.yaml": f"stacks: [{{requirements: {name}}}]"})
    assert load_matrix().stacks[0].requirements.digest == digest


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("r.txt", "trl====1.0"),
        ("uv.lock", uv_package("a", "1", 'resolution-markers = ["os_name"]')),
        ("poetry.lock", poetry_package("a", "")),
        ("pylock.toml", '[[packages]]\nname = "a"\nversion = "1"\nindex = "https://["'),
        ("pylock.toml", '[[packages]]\nname = "a"\nwheels = [1]'),
    ],
)
def test_a_mangled_file_is_refused_by_name(read, name, text):
    with pytest.raises(InputError, match=f"^{name}"):
        read({name: text})
