import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest

from local_index import USER, LocalIndex, make_wheel
from stackshake.locking import resolver
from stackshake.locking.indexes import user_indexes
from stackshake.locking.wheel_cache import WheelCache
from stackshake.util.progress import Progress

PASSWORD = "s3cr@t/pä:ss"
STACK = "{name: a, torch: 2.8.0}"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")


def downloaded(lock):
    with WheelCache(user_indexes(), Progress()).staged("a", lock, lock.pins) as folder:
        return {path.name: path.read_bytes() for path in folder.iterdir()}


def shows_password(text):
    return PASSWORD in text or quote(PASSWORD, safe="") in text


@pytest.fixture
def configure(monkeypatch):
    """Upper-case names are variables, and others files."""

    def apply(settings):
        for name, value in settings.items():
            (monkeypatch.setenv if name.isupper() else write)(name, value)

    return apply


PIP_CONF = "[global]\nindex-url = {url}\n"
NAMED = '[[{table}index]]\nname = "our-own"\nurl = "{bare}"\ndefault = true\n'
LOGIN = {"UV_INDEX_OUR_OWN_USERNAME": USER, "UV_INDEX_OUR_OWN_PASSWORD": PASSWORD}
WAYS = {
    "pip.conf": {"PIP_CONFIG_FILE": "pip.conf", "pip.conf": PIP_CONF},
    "the user's pip.conf": {".config/pip/pip.conf": PIP_CONF},
    "the system's pip.conf": {"etc/pip.conf": PIP_CONF},
    "PIP_INDEX_URL": {"PIP_INDEX_URL": "{url}"},
    "uv.toml": {"uv.toml": 'index-url = "{url}"'},
    "the user's uv.toml": {".config/uv/uv.toml": NAMED.replace("{table}", ""), **LOGIN},
    "pyproject.toml": {"pyproject.toml": NAMED.replace("{table}", "tool.uv."), **LOGIN},
    "UV_INDEX_URL": {"UV_INDEX_URL": "{url}"},
    "UV_DEFAULT_INDEX": {"UV_DEFAULT_INDEX": "our-own={bare}", **LOGIN},
    "netrc": {"PIP_INDEX_URL": "{bare}", ".netrc": "machine 127.0.0.1 login builder password {password}"},
}


@pytest.mark.parametrize("way", WAYS)
def test_an_index_with_a_password_and_no_dates(run, configure, tmp_path, way):
    # requests sends a netrc's password as Latin-1.
    password = PASSWORD.replace("ä", "a") if way == "netrc" else PASSWORD
    with LocalIndex(password=password, html_only="pip" in way) as index:
        wheel = index.add("torch", "2.8.0")
        words = {"url": index.url, "bare": f"{index.root(credentials=False)}/simple/", "password": password}
        configure({name: value.format(**words) for name, value in WAYS[way].items()})
        assert user_indexes().default.endswith(words["bare"].removeprefix("http://"))
        done = run(STACK, "--out", "out", command="render")
        assert done.lock.as_of == "undated" and "no upload dates" in done.output
        assert downloaded(done.lock) == {wheel.filename: wheel.data}
    written = [path.read_text() for pattern in ("locks/*", "out/a/*") for path in tmp_path.glob(pattern)]
    assert len(written) > 3
    assert not [
        path for path in tmp_path.glob("cache/**/*") if path.is_file() and b"s3cr" in path.read_bytes()
    ]
    assert not [text for text in (done.output, *written) if "s3cr" in text or "127.0.0.1" in text]


def test_a_torch_index_with_a_password(run, configure):
    with LocalIndex(password=PASSWORD) as index:
        configure(index.env)
        index.add("torch", "2.8.0")
        assert not shows_password(run("{torch: 2.8.0+cu126}").output)
        wheel = index.add("torch", "2.8.0+cu126")
        assert downloaded(run("{torch: 2.8.0+cu126}").lock) == {wheel.filename: wheel.data}


@pytest.mark.parametrize("stack", [STACK, "{packages: [trl]}"])
@pytest.mark.parametrize("fault", [401, 403, 404, 503, "refused"])
def test_a_failing_index_is_the_runners_fault(run, configure, fault, stack):
    with LocalIndex(password=PASSWORD) as index:
        configure(index.env)
        if fault == "refused":
            index.close()
        else:
            index.status = fault
        done = run(stack)
    assert (done.code, done.locks) == (3, {})
    assert "error: " in done.output and "unbuildable" not in done.output
    assert not shows_password(done.output)


@pytest.mark.parametrize("status", [401, 403, 503])
@pytest.mark.parametrize("variable", ["UV_INDEX", "PIP_EXTRA_INDEX_URL"])
def test_a_failing_extra_index_is_the_runners_fault(run, index, monkeypatch, status, variable):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    index.add("torch", "2.7.1")
    with LocalIndex() as extra:
        extra.status = status
        monkeypatch.setenv(variable, extra.url)
        assert run(STACK).code == 3


def test_a_mirror_that_lacks_a_dependency_is_the_runners_fault(run, index):
    index.add("torch", "2.8.0", ["sympy"])
    done = run(STACK)
    assert done.code == 3 and "no index has sympy, which torch 2.8.0 needs" in done.output


def test_an_error_outranks_a_conflict(run, index):
    index.add("torch", "2.8.0", ["sympy"])
    assert run(f"{STACK}, {{torch: 9.0.0}}").code == 3


def test_pips_extra_index_is_searched_as_pip_does(run, index, monkeypatch):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    index.add("torch", "2.8.0", ["sympy"])
    with LocalIndex(password=PASSWORD) as extra:
        extra.add("torch", "1.0.0")
        extra.add("sympy", "1.0")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)
        lock = run(STACK).lock
        assert lock.packages == {"sympy": "1.0", "torch": "2.8.0"}
        assert len(downloaded(lock)) == 2
        assert run("{torch: 9.0.0}").code == 1


@pytest.mark.parametrize("variable", ["PIP_PROXY", "http_proxy"])
def test_a_proxy(run, index, monkeypatch, variable):
    """The index refuses everything, so what succeeds went through the proxy."""
    index.status = 403
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.delenv("no_proxy")
    with LocalIndex() as proxy:
        wheel = proxy.add("torch", "2.8.0")
        monkeypatch.setenv(variable, proxy.root())
        assert downloaded(run(STACK).lock) == {wheel.filename: wheel.data}
    assert index.requests == []


def test_no_proxy_holds_for_downloads_too(run, index, monkeypatch):
    index.add("torch", "2.8.0")
    with LocalIndex() as proxy:
        monkeypatch.setenv("PIP_PROXY", proxy.root())
        assert downloaded(run(STACK).lock)
    assert proxy.requests == []


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ca")
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign",
        "-subj /CN=index -keyout index.key -out index.crt -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
    write(folder / "index.pem", (folder / "index.key").read_text() + (folder / "index.crt").read_text())
    return folder


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
@pytest.mark.parametrize("variable", ["PIP_CERT", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_TRUSTED_HOST"])
def test_an_own_certificate_authority(run, configure, authority, variable):
    shutil.copy(authority / "ca.pem", "ca.pem")
    with LocalIndex(certificate=authority / "index.pem") as index:
        index.add("torch", "2.8.0")
        configure(index.env)
        refused = run(STACK)
        assert refused.code == 3 and "certificate" in refused.output
        configure({variable: "127.0.0.1" if variable == "PIP_TRUSTED_HOST" else "ca.pem"})
        assert downloaded(run(STACK).lock)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


LARGE = {"torch/library.so": os.urandom(2_000_000)}


def test_an_index_without_hashes(run, index, tmp_path, monkeypatch):
    monkeypatch.setattr(resolver, "_CACHE_LIMIT", 1_000_000)
    index.hashes = False
    wheel = index.add("torch", "2.8.0", files=LARGE)
    (pin,) = run(STACK).lock.pins
    assert (pin.sha256, pin.size) == (wheel.sha256, len(wheel.data))
    assert size_of(tmp_path) - len(wheel.data) < 1_000_000, "the wheel is kept once, in the wheel cache"


def test_a_folder_of_wheels(run, index, configure, tmp_path):
    wheel = make_wheel("torch", "2.8.0+cu126", files=LARGE)
    (tmp_path / "wheels%20x").mkdir()
    (tmp_path / "wheels%20x" / wheel.filename).write_bytes(wheel.data)
    configure({"PIP_FIND_LINKS": "wheels%20x", "PIP_NO_INDEX": "1"})
    lock = run("{torch: 2.8.0, cuda: 12.6}").lock
    assert [pin.sha256 for pin in lock.pins] == [wheel.sha256]
    shutil.rmtree(tmp_path / "cache")
    assert downloaded(lock) == {wheel.filename: wheel.data}
    assert index.requests == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"PIP_CONFIG_FILE": "pip.conf", "pip.conf": f"index-url = {PASSWORD}"}, "not a valid pip config"),
        ({"UV_CONFIG_FILE": "uv.toml", "uv.toml": "index-url = "}, "not valid TOML"),
        ({"UV_CONFIG_FILE": "uv.toml", "uv.toml": "index = 'a'"}, "index is not of the type"),
        ({"UV_DEFAULT_INDEX": f"http://me:{PASSWORD.replace('@', '')}@127.0.0.1/"}, "percent-encode"),
        ({"PIP_CERT": "gone.pem"}, "does not exist"),
    ],
)
def test_broken_settings_are_named(run, index, configure, settings, cause):
    configure(settings)
    done = run(STACK)
    assert done.code == 2 and cause in done.output and "s3cr" not in done.output
