import pytest

from stackshake.errors import InputError
from stackshake.probing.prober import Prober
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Hardware
from stand_ins import own_prober, small_stack, write


def test_a_pair_probe_runs_with_the_server_as_rank_zero(tmp_path):
    source = """
        import os
        KIND = "pair"
        def run(rank):
            rank.check(rank.role == os.environ["SIDE"] == ["server", "trainer"][rank.rank], "misplaced")
            return {"detail": "met", "speed": float("inf")}
    """
    trainer, server = (small_stack(tmp_path / side, env={"SIDE": side}) for side in ("trainer", "server"))
    with own_prober(tmp_path, source) as prober:
        (result,) = prober.pair(trainer, server).probes
        assert (result.status, result.detail, result.data) == ("pass", "met", {"speed": "inf"})
        assert prober.pair(server, trainer).probes[0].failure == "wrong-values"
        assert prober.stack(server).probes == ()


def test_ranks_exchange_values_through_the_host(tmp_path):
    source = "RANKS = 3\ndef run(rank):\n    return {'got': [rank.exchange(rank.rank), rank.exchange()]}"
    with own_prober(tmp_path, source) as prober:
        (result,) = prober.stack(small_stack(tmp_path / "stack")).probes
    assert result.data == {"got": [[0, 1, 2], [None] * 3]}


def test_one_skipping_rank_makes_the_probe_untested(tmp_path):
    source = "RANKS = 3\ndef run(rank):\n    if rank.rank == 2: rank.skip('no InfiniBand')"
    with own_prober(tmp_path, source) as prober:
        (result,) = prober.stack(small_stack(tmp_path / "stack")).probes
    assert (result.status, result.detail) == ("untested", "no InfiniBand")


def test_secrets_and_escape_codes_stay_out_of_results(tmp_path):
    source = "import os\ndef run(rank):\n    raise ValueError('\\x1b[31m' + os.environ['MY_TOKEN'])"
    with own_prober(tmp_path, source) as prober:
        outcome = prober.stack(small_stack(tmp_path / "stack", env={"MY_TOKEN": "hunter2hunter2"}))
    assert outcome.probes[0].detail.endswith("ValueError: ***")
    assert "hunter2" not in repr(outcome)
    assert "\x1b" not in outcome.probes[0].log


def test_each_side_imports_once_until_it_is_released(tmp_path):
    count = f"with open({str(tmp_path / 'imports')!r}, 'a') as file: file.write('x')"
    stack = small_stack(tmp_path / "stack", files={"torch/distributed.py": count})
    with own_prober(tmp_path, "KIND = 'both'\ndef run(rank): pass") as prober:
        prober.pair(stack, stack)
        prober.pair(stack, stack)
        prober.stack(stack)
        assert (tmp_path / "imports").read_text() == "xx"
        prober.release(stack.id)
        assert prober.stack(stack).verdict == "partial"
    assert (tmp_path / "imports").read_text() == "xxx"


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("a.py", "x = 1\ndef run(:", r"a\.py:2: "),
        ("a.py", "x = 1", "must define"),
        ("a.py", "def run(rank): pass\nRANKS = 'two'", r"a\.py:2: RANKS must be"),
        (
            "a.py",
            "RUN_ON = 'cards'\ndef run(rank): pass",
            r"a\.py:1: RUN_ON is no setting; did you mean RUNS_ON",
        ),
        ("a.py", "kind = 'pair'\ndef run(rank): pass", "did you mean KIND"),
        ("a.py", "def run(rank):\n    if rank:\n        yield", r"a\.py:3: `run` must not yield"),
        ("a.py", "async def run(rank): pass", "must define"),
        ("gloo.py", "def run(rank): pass", "already a probe"),
        ("a b.py", "def run(rank): pass", "named after its file"),
    ],
)
def test_a_bad_probe_file_is_refused_with_its_place(tmp_path, name, source, message):
    with pytest.raises(InputError, match=message):
        Prober(Hardware(), ProbeOptions(probe_files=(write(tmp_path / name, source),)))


def test_the_fingerprint_follows_content_and_options_but_not_the_folder(tmp_path):
    def fingerprint(folder, source, **options):
        return ProbeOptions(probe_files=(write(tmp_path / folder / "a.py", source),), **options).fingerprint()

    assert fingerprint("x", "1") == fingerprint("y", "1")
    assert len({fingerprint("x", "1"), fingerprint("x", "2"), fingerprint("x", "1", deadline=9)}) == 3


@pytest.mark.parametrize(
    ("error", "failure"),
    [
        ("RuntimeError('something new')", "rendezvous-timeout"),
        ("OSError(98, 'Address already in use')", "port-in-use"),
        (
            "RuntimeError('ERR02200 DIST call hccl api failed\\\\nEI0006: Getting socket times out')",
            "hccl-connect",
        ),
        ("TypeError('create() got an unexpected keyword argument')", None),
    ],
)
def test_an_error_is_named_by_the_catalogue_and_else_by_its_phase(tmp_path, error, failure):
    source = f"def run(rank):\n    with rank.phase('meet', 'rendezvous-timeout'):\n        raise {error}"
    with own_prober(tmp_path, source) as prober:
        (result,) = prober.stack(small_stack(tmp_path / "stack")).probes
    assert (result.status, result.failure) == ("fail", failure)


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("def run(rank): return rank.rank == 0", "fail"),
        ("def run(rank): assert rank.rank > 5", "fail"),
        ("def run(rank): return (rank.check(False, '') for _ in 'a')", "untested"),
        ("RANK = 0\ndef run(rank):\n    def inner(): yield\n    return RANK", "pass"),
    ],
)
def test_a_probe_that_checks_nothing_by_mistake_does_not_pass(tmp_path, source, status):
    with own_prober(tmp_path, source) as prober:
        assert (
            prober.stack(small_stack(tmp_path / "s", env={"PYTHONOPTIMIZE": "1"})).probes[0].status == status
        )


@pytest.mark.parametrize(("module", "reusable"), [("helper", False), ("colorsys", True)])
def test_a_probe_that_imports_the_users_other_files_is_never_reused(tmp_path, module, reusable):
    write(tmp_path / "lib/helper.py", "")
    source = f"import sys\nsys.path.append({str(tmp_path / 'lib')!r})\ndef run(rank): import {module}"
    with own_prober(tmp_path, source) as prober:
        outcome = prober.stack(small_stack(tmp_path / "stack"))
    assert (outcome.verdict, outcome.reusable) == ("partial", reusable)
