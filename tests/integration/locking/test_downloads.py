import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stackshake.errors import RunnerError
from stackshake.locking import wheel_cache
from stackshake.locking.indexes import user_indexes
from stackshake.locking.wheel_cache import WheelCache
from stackshake.util.progress import Progress
from stackshake.util.redact import redact, redact_env


@pytest.fixture
def wheel(index):
    index.add("sympy", "1.0")
    return index.add("torch", "2.8.0", ["sympy"], files={"torch/library.so": os.urandom(8_000_000)})


@pytest.fixture
def lock(run, wheel):
    return run("{name: a, torch: 2.8.0}").lock


@pytest.fixture
def cache(index):
    return WheelCache(user_indexes(), Progress())


@pytest.fixture
def fetch(cache, lock, wheel):
    def fetch():
        with cache.staged("a", lock, lock.pins) as folder:
            return (folder / wheel.filename).read_bytes()

    return fetch


def starts(index, wheel):
    return [start for name, start in index.downloads if name == wheel.filename]


def test_a_file_is_fetched_once_however_many_ask(index, wheel, fetch):
    with ThreadPoolExecutor(3) as pool:
        assert all(data == wheel.data for data in pool.map(lambda _: fetch(), range(3)))
    assert starts(index, wheel) == [0]
    index.close()
    assert fetch() == wheel.data


def test_a_cut_download_goes_on_for_as_long_as_it_gets_further(index, wheel, fetch):
    index.cut(wheel, 5)
    assert fetch() == wheel.data
    offsets = starts(index, wheel)
    assert len(offsets) == 6 and offsets == sorted(set(offsets))


def test_a_server_without_ranges_is_asked_again_but_not_for_ever(index, wheel, fetch):
    index.ranges = False
    index.cut(wheel, 5)
    with pytest.raises(RunnerError, match=f"index failed for {wheel.filename}"):
        fetch()
    assert fetch() == wheel.data


@pytest.mark.parametrize("size", [1000, 9_000_000])
def test_wrong_bytes_left_by_an_earlier_run_are_replaced(wheel, fetch, tmp_path, size):
    (tmp_path / f"cache/wheels/{wheel.sha256}.part").write_bytes(b"x" * size)
    assert fetch() == wheel.data


def test_a_wrong_hash_is_refused_and_not_kept(index, wheel, fetch, cache):
    index.tamper(wheel)
    with pytest.raises(RunnerError, match="hash differs"):
        fetch()
    assert cache.size() < 10_000


@pytest.mark.parametrize("status", [401, 404, 503])
def test_a_refused_file_is_the_runners_fault(index, fetch, status):
    index.file_status = status
    with pytest.raises(RunnerError, match=f"answered {status}"):
        fetch()


def test_a_stalled_download_ends_by_itself_within_three_minutes(index, wheel, fetch, monkeypatch):
    assert wheel_cache._TIMEOUT[1] * wheel_cache._ATTEMPTS <= 180
    monkeypatch.setattr(wheel_cache, "_TIMEOUT", (20, 0.2))
    index.ranges = False
    index.stall(wheel)
    try:
        with pytest.raises(RunnerError, match="timed out"):
            fetch()
    finally:
        index.release()


def test_a_stalled_download_can_be_stopped(index, wheel, fetch, cache):
    index.stall(wheel)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(fetch)
        try:
            assert index.stalled.wait(60)
            cache.stop()
            assert "stopped" in str(running.exception(60))
        finally:
            index.release()


def test_a_stalled_download_does_not_hold_up_ctrl_c(index, wheel, lock):
    index.stall(wheel)
    script = """if True:
        import pathlib, signal
        from stackshake.locking.wheel_cache import Progress, WheelCache
        from stackshake.locking import indexes, lockfile
        signal.signal(signal.SIGINT, signal.default_int_handler)
        lock = lockfile.read_lock(pathlib.Path("locks/a.x86_64.txt"))
        WheelCache(indexes.user_indexes(), Progress()).download("a", lock, lock.pins)
    """
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as process:
        try:
            assert index.stalled.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()


def test_the_cache_sheds_the_least_recently_used_and_nothing_in_use(
    cache, lock, wheel, tmp_path, monkeypatch
):
    sympy, torch = lock.pins
    monkeypatch.setenv("STACKSHAKE_CACHE_LIMIT", "1MB")
    with cache.staged("a", lock, lock.pins):
        assert cache.trim() == 0
    assert cache.trim(keep=lock.pins) == 0
    os.utime(tmp_path / "cache/wheels" / wheel.sha256, (0, 0))
    assert cache.trim() == torch.size
    assert (cache.missing(lock.pins), cache.size()) == ([torch], sympy.size)


@pytest.mark.parametrize(
    "text",
    [
        "http://me:hunter22@mirror.example/simple",
        "http://me:p@hunter22@mirror.example/simple",
        "Authorization: Bearer hunter22",
        "HF_TOKEN=hunter22",
        '{"api_key": "hunter22"}',
        "--password hunter22",
        "https://mirror.example/a.whl?token=hunter22",
        "hf_hunter22aaaaaaaaaaaaaaaaaaaa",
    ],
)
def test_credentials_are_masked(text):
    assert "hunter22" not in redact(text)


def test_what_only_looks_like_a_credential_is_left():
    env = {"TOKENIZERS_PARALLELISM": "false", "NCCL_IB_PKEY": "3", "A": "tiktoken==0.11.0 max_tokens=5"}
    assert redact_env(env) == env
    assert redact("plain", secrets=[""]) == "plain"
