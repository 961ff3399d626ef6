"""Live jobs with real torch that hang. One Python imports torch, and forks them all."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hanging_jobs import forked
from stackshake.hangs import spy
from stackshake.hangs.capture import capture
from stackshake.hangs.judgement import judge

pytestmark = [pytest.mark.torch, pytest.mark.xdist_group("hung")]

# By name: the number of processes, the failure, and the culprit's rank and function.
HUNG = {
    "sleeps": (4, "collective-timeout", 1, "wait_for_rollouts"),
    "polls": (2, "collective-timeout", 1, "poll_a_file"),
    "polls-seldom": (2, "collective-timeout", 1, "poll_seldom"),
    "spins": (2, "collective-timeout", 1, "spin_on_a_flag"),
    "queue": (2, "collective-timeout", 1, "take_from_a_queue"),
    "polls-queue": (2, "collective-timeout", 1, "poll_a_queue"),
    "loader-sleeps": (2, "collective-timeout", 1, "load_for_ever"),
    "socket": (2, "collective-timeout", 1, "read_own_socket"),
    "stopped": (2, "collective-timeout", 1, "stop"),
    "mismatch": (3, "collective-mismatch", 1, "other_collective"),
    "ddp": (2, "collective-timeout", 1, "wait_for_rollouts"),
    "async": (2, "collective-timeout", 1, "wait_for_rollouts"),
    "second-group": (2, "gloo-connect", 1, "wait_for_rollouts"),
    "second-group-skipped": (2, "gloo-connect", 1, "gather"),
    "late": (2, "rendezvous-timeout", 1, "wait_for_rollouts"),
    "wrong-port": (2, "rendezvous-timeout", 1, "init"),
    "wrong-size": (3, "rendezvous-timeout", 0, "init"),
    "nobody-listens": (1, "rendezvous-timeout", 0, ""),
    "too-few": (2, "rendezvous-timeout", 2, ""),
    "synchronises": (2, "collective-timeout", 1, "poll_a_file"),
    "dies": (2, "rank-died", 1, ""),
}


@pytest.fixture(scope="module")
def jobs(stack_python, tmp_path_factory):
    worlds = {name: world for name, (world, *_) in HUNG.items()}
    with forked(stack_python, tmp_path_factory.mktemp("hung"), worlds) as started:
        time.sleep(3)  # from each rank's last word to its wait
        yield started


@pytest.fixture(scope="module")
def captures(jobs):
    def look(name):
        seconds = 6 if name == "loader-sleeps" else 2  # a data loader wakes every five
        return capture([jobs[name][0]], seconds)

    with ThreadPoolExecutor(5) as pool:
        return dict(zip(jobs, pool.map(look, jobs), strict=True))


@pytest.mark.parametrize("name", HUNG)
def test_the_rank_that_the_others_wait_for_is_named(name, jobs, captures):
    _, failure, rank, function = HUNG[name]
    (verdict,) = judge(captures[name]).verdicts
    assert (verdict.answer, verdict.failure) == ("hung", failure), verdict.detail
    (culprit,) = verdict.culprits
    assert (culprit.rank, culprit.where.rpartition(" in ")[2]) == (rank, function)
    if function or name == "dies":
        assert culprit.pid == jobs[name][1][rank]


def test_jobs_that_are_judged_together_stay_apart(captures):
    names = ("sleeps", "polls", "mismatch", "second-group")
    verdicts = judge([process for name in names for process in captures[name]]).verdicts
    assert sorted(verdict.failure for verdict in verdicts) == sorted(HUNG[name][1] for name in names)


def test_a_rank_that_was_not_named_is_not_taken_for_dead(jobs):
    waiting = jobs["polls"][1][0]
    (verdict,) = judge(capture([waiting], 1)).verdicts
    assert verdict.answer == "unknown" and "rank 1 of 2 not seen" in verdict.detail


def test_the_command_prints_no_secret_and_judges_what_it_saved(jobs, cli, tmp_path):
    parent, ranks = jobs["queue"]
    done = cli("hang", parent, "--json", "--seconds", 2)
    document = json.loads(done.stdout)
    assert (done.returncode, document["answer"]) == (1, "hung") and "s3cr3t" not in done.stdout
    assert [(culprit["rank"], culprit["pid"]) for culprit in document["culprits"]] == [(1, ranks[1])]
    # The ranks set this after their start, so /proc/PID/environ lacks it.
    assert all(process["launch"]["WORLD_SIZE"] == "2" for process in document["processes"])
    (tmp_path / "node.json").write_text(done.stdout)
    again = cli("hang", "node.json")
    assert again.returncode == 1 and "rank 1 never entered all_gather; rank 0 waited" in again.stdout


def test_it_sends_no_signal_makes_no_connection_and_pauses_nothing(jobs):
    script = """
import sys
from stackshake.cli import run
def report(event, arguments):
    if event in ("os.kill", "os.killpg", "socket.connect", "socket.sendto", "subprocess.Popen"):
        sys.stderr.write(f"EVENT {event} {arguments[1]}")
sys.addaudithook(report)
sys.exit(run(["hang", sys.argv[1], "--seconds", "1"]))
"""
    done = subprocess.run(
        [sys.executable, "-c", script, str(jobs["polls"][0])], capture_output=True, text=True
    )
    events = done.stderr.split("EVENT")[1:]
    assert done.returncode == 1 and events
    assert all("subprocess.Popen" in event and "'dump', '--nonblocking'" in event for event in events)


def test_real_dumps_name_the_rank_too(jobs, cli, tmp_path):
    dumps = [
        f"rank {rank}:\n"
        + subprocess.check_output([spy.program(), "dump", "--nonblocking", "-p", str(pid)], text=True)
        for rank, pid in enumerate(jobs["sleeps"][1])
    ]
    (tmp_path / "report.txt").write_text("It hangs at step 5.\n\n" + "\n".join(dumps))
    for command in ("hang", "explain"):
        document = json.loads(cli(command, "report.txt", "--json").stdout)
        (culprit,) = document["culprits"]
        assert culprit["rank"] == 1 and culprit["where"].endswith("in wait_for_rollouts")
    assert document["failures"][0]["id"] == "collective-timeout" and "py-spy" not in str(document["next"])


@pytest.mark.skipif(bool(os.geteuid()), reason="only root can give up the right to trace its own processes")
def test_without_the_right_to_trace_it_says_what_proc_shows(jobs):
    def look(name):
        command = [sys.executable, "-m", "stackshake", "hang", str(jobs[name][0]), "--seconds", "1"]
        unable = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
        return subprocess.run([*unable, *command], capture_output=True, text=True)

    done = look("spins")
    assert done.returncode == 3 and "SYS_PTRACE" in done.stdout, done.stdout + done.stderr
    assert "slept for the whole look" in done.stdout and "uses a processor" in done.stdout
    assert f"kill -CONT {jobs['stopped'][1][1]}" in look("stopped").stdout
