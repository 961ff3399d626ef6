"""Ranks and hosts that misbehave for real."""

import contextlib
import itertools
import json
import os
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from stackshake.errors import RunnerError
from stackshake.probing import job
from stackshake.probing.diagnosis import LOG_LIMIT
from stackshake.util.resources import PROBES
from stand_ins import eventually, is_running, own_prober, small_stack, write

# Each rank leaves its process id in a file, and rank 1 then does the test's deed.
PROBE = """
import ctypes, os, pathlib, signal, sys, time
def note(name):
    pathlib.Path({folder!r}, f"{{name}}.tmp").write_text(str(os.getpid()))
    os.rename(f"{folder}/{{name}}.tmp", f"{folder}/{{name}}.pid")
def run(rank):
    note(rank.rank)
    with rank.phase("work", "collective-timeout"):
        if rank.rank == 1:
            {deed}
"""


def probe_source(folder, deed):
    return PROBE.format(folder=str(folder), deed=deed.replace("\n", "\n" + " " * 12))


def pids(folder):
    return [int(path.read_text()) for path in folder.glob("*.pid")]


def run_deed(folder, deed, deadline=20, stack=None, **options):
    with own_prober(folder, probe_source(folder, deed), deadline=deadline, **options) as prober:
        (result,) = prober.stack(stack or small_stack(folder / "stack")).probes
        eventually(lambda: not any(map(is_running, pids(folder))))  # while the agent still lives
    assert len(pids(folder)) >= 2 or deadline < 1
    return result


@pytest.mark.parametrize("fresh", [False, True])
def test_a_segfault_is_named_with_its_stack(tmp_path, fresh):
    result = run_deed(tmp_path, "ctypes.string_at(0)", fresh=fresh)
    assert (result.failure, result.detail) == ("rank-died", "rank 1 died of SIGSEGV in work")
    assert "string_at" in result.log


@pytest.mark.parametrize("deed", ["os._exit(0)", "sys.exit(0)"])
def test_leaving_with_status_zero_is_no_pass(tmp_path, deed):
    assert run_deed(tmp_path, deed).status == "fail"


def test_a_stopped_rank_blames_the_runner_and_is_killed(tmp_path):
    with pytest.raises(RunnerError, match="rank 1 was stopped by a signal"):
        run_deed(tmp_path, "os.kill(os.getpid(), signal.SIGSTOP)", deadline=1.5)
    assert not any(map(is_running, pids(tmp_path)))


@pytest.mark.parametrize("fresh", [False, True])
def test_a_hang_in_c_that_ignores_signals_gives_its_stack(tmp_path, fresh):
    deed = "signal.signal(signal.SIGTERM, signal.SIG_IGN)\nwhile True: ctypes.PyDLL(None).sleep(100)"
    result = run_deed(tmp_path, deed, deadline=1.5, fresh=fresh)
    assert (result.failure, result.detail) == (
        "collective-timeout",
        "rank 1 hung in work, which rank 0 had left",
    )
    assert "rank 1: stack, in work" in result.log
    assert "mine.py" in result.log


@pytest.mark.parametrize("fresh", [False, True])
def test_a_daemon_that_a_rank_leaves_behind_is_killed(tmp_path, fresh):
    deed = f"""if not os.fork():
    os.setsid()
    if os.fork(): os._exit(0)
    note("daemon")
    time.sleep(1000)
while not os.path.exists("{tmp_path}/daemon.pid"): time.sleep(0.01)"""
    assert run_deed(tmp_path, deed, fresh=fresh).status == "pass"
    assert len(pids(tmp_path)) == 3


def test_endless_output_keeps_its_start_and_end(tmp_path):
    deed = 'print("the start")\nfor _ in range(3000): print("x" * 9999)\nprint("the end")\ntime.sleep(1000)'
    result = run_deed(tmp_path, deed, deadline=3)
    assert "the start" in result.log
    assert "the end" in result.log
    assert len(result.log) < LOG_LIMIT


@pytest.mark.parametrize(
    "deed", ['while True: sys.stdout.write("y" * 999)', 'while True:\n    with rank.phase("again"): pass']
)
def test_a_rank_that_never_stops_talking_still_meets_a_deadline(tmp_path, deed):
    assert "deadline" in run_deed(tmp_path, deed, deadline=0.1).data


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGHUP"])
def test_a_signal_from_outside_blames_the_runner(tmp_path, name):
    with pytest.raises(RunnerError, match=f"rank 1 was ended from outside, by {name}"):
        run_deed(tmp_path, f"signal.signal(1, signal.SIG_DFL)\nos.kill(os.getpid(), signal.{name})")


@pytest.mark.parametrize(
    ("deed", "said"),
    [
        (
            "import mmap, tempfile\nfile = tempfile.TemporaryFile()\nfile.truncate(9999)\n"
            "pages = mmap.mmap(file.fileno(), 0)\nfile.truncate(0)\npages[9000]",
            "rank 1 was ended by SIGBUS",
        ),
        ("open('/proc/self/mem', 'rb').read(1)", "rank 1 could not read or write a file: Input/output"),
    ],
)
def test_a_file_that_cannot_be_read_blames_the_runner(tmp_path, deed, said):
    with pytest.raises(RunnerError, match=said):
        run_deed(tmp_path, deed)


@pytest.mark.parametrize("fault", ["raise OSError('by chance')", "ctypes.string_at(0)", "time.sleep(1000)"])
def test_a_failure_that_does_not_repeat_is_a_flaky_pass(tmp_path, fault):
    deed = f"if not os.path.exists('{tmp_path}/once'):\n    open('{tmp_path}/once', 'w')\n    {fault}"
    with own_prober(tmp_path, probe_source(tmp_path, deed), deadline=3) as prober:
        outcome = prober.stack(small_stack(tmp_path / "stack"))
    assert (outcome.verdict, outcome.probes[0].flaky) == ("partial", True)
    assert outcome.notes[0].startswith("mine is flaky: it failed once and then passed (rank 1")


# The agent alone reads this load, as on a node that is not the host.
LOAD = """
import pathlib
read_text = pathlib.Path.read_text
def load(path, **more):
    return "0 0 0 {}/9999 1" if path.name == "loadavg" else read_text(path, **more)
pathlib.Path.read_text = load
"""


@pytest.mark.parametrize(("runnable", "second_wait"), [(1, 0.5), (9000, 2)])
def test_a_hang_is_waited_out_twice_only_if_the_ranks_own_machine_is_crowded(
    tmp_path, monkeypatch, runnable, second_wait
):
    waits = []

    def run_job(each):
        seen = job.run_job(each)
        waits.append(seen.waited)
        return seen

    monkeypatch.setattr("stackshake.probing.context.run_job", run_job)
    stack = small_stack(tmp_path / "stack", files={"sitecustomize.py": LOAD.format(runnable)})
    with own_prober(tmp_path, probe_source(tmp_path, "time.sleep(1000)"), deadline=2) as prober:
        result = prober.stack(stack).probes[0]
    assert (waits[-2:], result.data["deadline"]) == ([2, second_wait], 2)


@pytest.mark.torch
@pytest.mark.parametrize("limit", ["-v 2000000", "-v 3500000", "-n 24", "-n 34"])
def test_a_low_ulimit_is_never_blamed_on_a_healthy_stack(stack_python, limit):
    doctor = [sys.executable, "-m", "stackshake", "doctor", "--python", stack_python]
    done = subprocess.run(
        ["bash", "-c", f'ulimit {limit}; exec "$@"', "-", *doctor], capture_output=True, text=True
    )
    assert done.returncode in (0, 3), done.stdout
    assert "Traceback" not in done.stderr


def test_a_failure_under_a_tight_limit_names_the_limit(tmp_path):
    tight = {"sitecustomize.py": "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))"}
    with pytest.raises(RunnerError, match=r"100 open files \(ulimit -n\)"):
        run_deed(tmp_path, "os.abort()", stack=small_stack(tmp_path / "stack", files=tight))


def test_too_few_processes_end_a_run_before_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr("os.getuid", lambda: 1000)
    monkeypatch.setattr("resource.getrlimit", lambda kind: (10 if kind == resource.RLIMIT_NPROC else -1,) * 2)
    with pytest.raises(RunnerError, match="only 10 processes"):
        run_deed(tmp_path, "pass")


def test_a_kill_that_the_kernel_counts_as_for_memory_blames_the_runner(tmp_path):
    counter = write(tmp_path / "memory.events", "oom_kill 0\n")
    redirect = f"""
        import sys
        sys.path.insert(0, {str(PROBES)!r})
        from inside import system
        system.OOM_COUNTERS = [{str(counter)!r}]
    """
    stack = small_stack(tmp_path / "stack", files={"sitecustomize.py": redirect})
    deed = f"pathlib.Path({str(counter)!r}).write_text('oom_kill 1')\nos.kill(os.getpid(), signal.SIGKILL)"
    with pytest.raises(RunnerError, match="rank 1 was killed for memory"):
        run_deed(tmp_path, deed, stack=stack)


@pytest.mark.parametrize(
    ("deed", "message"),
    [
        ("bytearray(1 << 60)", "MemoryError"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "No space left"),
        ("raise ImportError('libtorch_cuda.so: failed to map segment from shared object')", "failed to map"),
        ("raise RuntimeError('socket: Too many open files')", "Too many open files"),
    ],
)
def test_a_lack_of_memory_or_disk_blames_the_runner(tmp_path, deed, message):
    with pytest.raises(RunnerError, match=message):
        run_deed(tmp_path, deed)


def test_a_lost_fork_server_is_the_runners_fault_and_starts_again(tmp_path):
    deed = f"""if not os.path.exists("{tmp_path}/once"):
    open("{tmp_path}/once", "w").close()
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(1000)"""
    stack = small_stack(tmp_path / "stack")
    with own_prober(tmp_path, probe_source(tmp_path, deed)) as prober:
        with pytest.raises(RunnerError, match="lost"):
            prober.stack(stack)
        assert prober.stack(stack).probes[0].status == "pass"


def test_closing_ends_a_call_in_flight_with_no_verdict(tmp_path):
    prober = own_prober(tmp_path, probe_source(tmp_path, "time.sleep(1000)"), deadline=900)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(prober.stack, small_stack(tmp_path / "stack"))
        eventually(lambda: len(pids(tmp_path)) == 2)
        prober.close()
        with pytest.raises(RunnerError, match="stopped"):
            call.result(30)
    assert not any(map(is_running, pids(tmp_path)))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_rank_outlives_its_host(tmp_path, number):
    small_stack(tmp_path / "stack")
    probe = write(tmp_path / "mine.py", probe_source(tmp_path, "time.sleep(1000)"))
    command = [sys.executable, "-m", "stackshake", "doctor", "--probe", probe, "--deadline", "900"]
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "stack")}

    def listen_for_ctrl_c():  # a shell's background job inherits that it is ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, preexec_fn=listen_for_ctrl_c) as host:
        eventually(lambda: len(pids(tmp_path)) == 2, 60)
        host.send_signal(number)
        assert b"Traceback" not in host.communicate(timeout=30)[1]
    eventually(lambda: not any(map(is_running, pids(tmp_path))))


@pytest.mark.parametrize("limit", ["lease", "rank"])
def test_the_agent_holds_limits_without_the_host(tmp_path, limit):
    probe = write(tmp_path / "mine.py", probe_source(tmp_path, "time.sleep(1000)"))
    spec = {"probe": "file:0", "rank": 1, "world": 2, "role": "stack", "backend": "gloo"}
    spec |= {"host": "127.0.0.1", "card": 0, "imports": []}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, PROBES / "agent.py", probe], bufsize=0, **pipes) as agent:

        def send(**order):
            agent.stdin.write(json.dumps(order).encode() + b"\n")

        send(op="start", id=1, spec=spec, seconds=900)
        send(op="tell", id=1, message={"go": True})
        eventually(lambda: pids(tmp_path))
        if limit == "lease":
            send(op="renew", seconds=0.2)
            assert agent.wait(30) == 1
            assert b"lease" in agent.stderr.read()
        else:
            send(op="tell", id=1, message={}, seconds=0.2)
        eventually(lambda: not any(map(is_running, pids(tmp_path))))


@pytest.mark.parametrize("recovers", [True, False])
def test_a_time_out_during_builds_counts_only_if_it_repeats(tmp_path, recovers):
    @contextlib.contextmanager
    def quiet():
        (tmp_path / "paused").touch()
        yield True

    deed = f"if not ({recovers} and os.path.exists('{tmp_path}/paused')): time.sleep(1000)"
    result = run_deed(tmp_path, deed, deadline=1.5, quiet=quiet)
    assert (result.status, result.flaky) == (("pass", True) if recovers else ("fail", False))


def test_a_time_out_under_emulation_is_never_a_failure(tmp_path):
    result = run_deed(
        tmp_path, "time.sleep(1000)", deadline=0.15, stack=small_stack(tmp_path / "s", emulated=True)
    )
    assert (result.status, result.failure) == ("untested", None)
    assert "emulation" in result.detail


def test_the_clock_starts_after_a_slow_import(tmp_path):
    stack = small_stack(tmp_path / "stack", files={"torch/distributed.py": "import time; time.sleep(3)"})
    result = run_deed(tmp_path, "pass", deadline=2, stack=stack, fresh=True)
    assert (result.status, result.flaky) == ("pass", False)


def test_a_living_host_keeps_renewing_the_lease(tmp_path, monkeypatch):
    monkeypatch.setattr("stackshake.probing.context.LEASE", 2)
    assert run_deed(tmp_path, "time.sleep(4)").status == "pass"


def test_no_more_stacks_import_at_once_than_there_are_cores(tmp_path, monkeypatch):
    monkeypatch.setattr("stackshake.probing.context.CORES", 2)
    events = tmp_path / "events"
    note = f"print({{}}, file=open({str(events)!r}, 'a'), flush=True)"
    slow = {"torch/distributed.py": f"import time; {note.format(1)}; time.sleep(1); {note.format(-1)}"}
    stacks = [small_stack(tmp_path / name, files=slow) for name in "abcde"]
    with own_prober(tmp_path, "def run(rank): pass") as prober, ThreadPoolExecutor(5) as pool:
        assert [outcome.probes[0].status for outcome in pool.map(prober.stack, stacks)] == ["pass"] * 5
    assert max(itertools.accumulate(map(int, events.read_text().split()))) <= 2
