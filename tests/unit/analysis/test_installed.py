"""An installed environment is seen as its interpreter sees it, and none of it is run."""

import json
import os
import subprocess
import sys
import venv

import pytest

from stackshake.analysis.files import LARGEST_FILE, SitePackages, Unreadable
from stackshake.analysis.installed import Folder, active_interpreter, open_installed, open_site_folders
from stackshake.errors import InputError


def write(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)


def install(site, name, files, version="1.0", metadata="", info=None):
    record = "".join(f"{path},sha256={hash(text)},1\n" for path, text in files.items())
    own = {"METADATA": f"Name: {name}\nVersion: {version}\n{metadata}", "RECORD": record, **(info or {})}
    write(site, files)
    write(site / f"{name}-{version}.dist-info", own)


def make_venv(folder, **options):
    venv.create(folder, symlinks=True, **options)
    return next(folder.glob("lib/python*/site-packages"))


@pytest.fixture(autouse=True)
def no_python_path(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def test_modules_are_found_where_python_finds_them(tmp_path):
    site = make_venv(tmp_path / "env")
    install(
        site, "plain", {"plain/__init__.py": "", "plain/part.py": "", "plain.py": "", "plain/data/x.txt": ""}
    )
    install(site, "one", {"space/one/__init__.py": ""})
    install(site, "two", {"space/two.py": ""})
    install(site, "inner", {"inner.pth": "inner/packages\n", "inner/packages/deep/__init__.py": ""})
    install(site, "cut", {"cut/__init__.py": "", "cut/gone.py": ""})
    (site / "cut/gone.py").unlink()
    write(site, {"cut/added.py": "", "stray.py": "", "outside.pth": f"{tmp_path}/outside\n"})
    write(tmp_path / "outside", {"far.py": "", "space/three.py": "", "plain/hidden.py": ""})
    names = "plain plain.part plain.data plain.hidden space.one space.two space.three deep cut.gone cut.added"
    names = [*names.split(), "stray", "far", "absent", "plain.part.x"]
    ask = (
        "import importlib.util, json, sys\n"
        "def origin(name):\n"
        "    try: spec = importlib.util.find_spec(name)\n"
        "    except ImportError: return None\n"
        "    return spec and (spec.origin or spec.submodule_search_locations._path[0])\n"
        "print(json.dumps([origin(name) for name in sys.argv[1:]]))"
    )
    real = json.loads(subprocess.check_output([tmp_path / "env/bin/python", "-I", "-c", ask, *names]))

    environment = open_installed(tmp_path / "env")
    found = [environment.find_module(name) for name in names]
    assert [module and module.distribution.location(module.path) for module in found] == real
    assert environment.find_module("space.two").distribution.name == "two"
    assert environment.find_module("cut.added").distribution.name == "cut"
    assert environment.find_module("space").kind == "namespace"
    assert environment.python_version == sys.version_info[:3]


def test_nothing_in_the_environment_is_run(tmp_path, monkeypatch):
    site, mark = make_venv(tmp_path / "env"), tmp_path / "ran"
    code = f"import os; os.makedirs({str(mark)!r}, exist_ok=True)\n"
    install(site, "hook", {"hook.pth": code, "sitecustomize.py": code, "usercustomize.py": code})
    write(tmp_path / "here", {"json.py": code, "sitecustomize.py": code})
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "here"))
    environment = open_installed(tmp_path / "env/bin/python")
    assert [source.name for source, _ in environment.startup_lines()] == ["hook"]
    assert not mark.exists()
    subprocess.run([tmp_path / "env/bin/python", "-c", ""], check=True)
    assert mark.exists()


@pytest.mark.parametrize("shares", [False, True])
def test_system_site_packages(tmp_path, monkeypatch, shares):
    site = make_venv(tmp_path / "env", system_site_packages=shares)
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.delenv("PYTHONNOUSERSITE", raising=False)
    user = tmp_path / "user" / site.relative_to(tmp_path / "env")
    install(user, "both", {"both/__init__.py": "", "both/old.py": ""}, "1.0")
    install(user, "theirs", {"theirs.py": ""})
    install(site, "both", {"both/__init__.py": ""}, "2.0")
    environment = open_installed(tmp_path / "env")
    assert environment.distribution("both").version == "2.0"
    assert not environment.find_module("both.old")
    assert bool(environment.distribution("theirs")) == shares


@pytest.mark.parametrize("hook", ["path", "setuptools", "other"])
def test_an_editable_install_is_read_from_its_project(tmp_path, hook):
    project = tmp_path / "my project"
    write(project, {"src/mine/__init__.py": "X = 1"})
    files = {
        "path": {"_mine.pth": f"{project}/src\n"},
        "setuptools": {
            "__editable___finder.py": f"MAPPING: dict[str, str] = {{'mine': '{project}/src/mine'}}\n"
        },
        "other": {"_mine.pth": "import _mine_hook\n"},
    }[hook]
    origin = json.dumps({"url": project.as_uri(), "dir_info": {"editable": True}})
    install(tmp_path / "site", "mine", files, info={"direct_url.json": origin})
    module = open_site_folders([tmp_path / "site"]).find_module("mine")
    assert (module.distribution.name, module.distribution.read(module.path)) == ("mine", b"X = 1")


def test_an_editable_install_whose_project_is_gone_is_unread(tmp_path):
    origin = json.dumps({"url": (tmp_path / "gone").as_uri(), "dir_info": {"editable": True}})
    install(tmp_path, "mine", {"_mine.pth": "import hook\n"}, info={"direct_url.json": origin})
    assert list(open_site_folders([tmp_path]).unread) == ["mine"]


def test_egg_info_and_metadata(tmp_path):
    egg = {
        "PKG-INFO": "Name: Old_One\nVersion: 0.3\n",
        "top_level.txt": "old\n",
        "requires.txt": "six\n[gpu:python_version > '3']\ntorch>=2\n",
        "entry_points.txt": "[vllm.general_plugins]\nold = old.plugin:register [gpu]\n",
    }
    write(tmp_path / "Old_One-0.3-py3.11.egg-info", egg)
    write(tmp_path, {"old/__init__.py": "", "~orch-2.0.dist-info/METADATA": "Name: torch\nVersion: 2.0"})
    environment = open_site_folders([tmp_path])
    old = environment.find_module("old").distribution
    assert list(environment.distributions) == ["old-one"] and old.version == "0.3"
    assert [str(requirement) for requirement in old.metadata.requirements] == [
        "six",
        'torch>=2; python_version > "3" and extra == "gpu"',
    ]
    assert old.metadata.entry_points == {"vllm.general_plugins": {"old": "old.plugin:register"}}


def test_a_folder_of_the_users_code(tmp_path):
    install(tmp_path / "site", "utils", {"utils/__init__.py": ""})
    write(tmp_path / "code", {"utils.py": "A = 1", "model.pth": "weights"})
    (tmp_path / "code/loop").symlink_to(tmp_path / "code")
    os.mkfifo(tmp_path / "code/pipe.py")
    with open(tmp_path / "code/huge.py", "wb") as file:
        file.truncate(LARGEST_FILE + 1)
    code = Folder(tmp_path / "code")
    assert (
        open_site_folders([tmp_path / "site"]).with_folders([code]).find_module("utils").distribution is code
    )
    assert sorted(code.paths) == ["huge.py", "model.pth", "utils.py"]
    with pytest.raises(Unreadable, match="limit"):
        code.read("huge.py")
    before = code.file_key("utils.py")
    write(tmp_path / "code", {"utils.py": "A = 12"})
    assert code.file_key("utils.py") != before


def test_the_standard_library_is_that_of_the_environments_python():
    old, new = (SitePackages([], python=python).standard_library for python in ("3.10", "3.13.1"))
    assert {"distutils", "cgi"} <= old - new and "tomllib" in new - old


def test_the_active_environment_comes_before_path(tmp_path, monkeypatch):
    for name in ("venv", "conda", "path"):
        make_venv(tmp_path / name)
    monkeypatch.setenv("PATH", str(tmp_path / "path/bin"))
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "venv"))
    monkeypatch.setenv("CONDA_PREFIX", str(tmp_path / "conda"))
    for name, variable in (("venv", "VIRTUAL_ENV"), ("conda", "CONDA_PREFIX"), ("path", "PATH")):
        assert active_interpreter() == str(tmp_path / name / "bin/python")
        monkeypatch.setenv(variable, "")
    with pytest.raises(InputError, match="--python"):
        active_interpreter()


@pytest.mark.parametrize("given", ["/bin/true", "/no/such/python", "/etc"])
def test_what_is_no_interpreter_is_refused(given):
    with pytest.raises(InputError, match=given):
        open_installed(given)
