import json

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from stackshake.errors import InputError
from stackshake.matrix.load import load_matrix
from stackshake.matrix.select import select
from stackshake.util.resources import ROOT

EXAMPLE = """\
version: 1
defaults: {accelerator: cuda, python: 3.11}
stacks:
  - vllm: [0.8.5.post1, 0.11.0, latest]   # a list is an axis
  - {python: 3.10, torch: 2.2.2}
  - {name: newer-nccl, vllm: 0.11.0, nccl: 2.27.5}
  - {name: forced, vllm: 0.11.0, torch: 2.7.1, force: true}
  - accelerator: ascend
    vllm_ascend: 0.11.0
    packages: [trl==0.26.0]
    env: {HCCL_CONNECT_TIMEOUT: 120}
  - {name: production, image: example/train:2026-11}
exclude:
  - {python: 3.10, vllm: 0.11.0}
probes: [engine]
pairs: all
known_failures:
  - {stack: forced, probe: abi, reason: built against another torch}
  - {trainer: "*vllm0.11*", server: "*vllm0.8*", probe: stateless-group, reason: barrier changed}
"""


@pytest.fixture
def load(tmp_path):
    def read(text):
        path = tmp_path / "matrix.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_matrix(path)

    return read


def ids(cells):
    return [cell.id for cell in cells]


def test_a_file_with_every_part(load):
    matrix = load(EXAMPLE)
    *cuda, ascend, image = matrix.stacks
    assert ids(cuda) == [
        "cuda-py3.11-vllm0.8.5.post1",
        "cuda-py3.11-vllm0.11.0",
        "cuda-py3.11-vllm-latest",
        "cuda-py3.10-torch2.2.2",
        "newer-nccl",
        "forced",
    ]
    assert [stack.id for stack in matrix.stacks if stack.force] == ["forced"]
    assert (ascend.packages, ascend.env) == (("trl==0.26.0",), {"HCCL_CONNECT_TIMEOUT": "120"})
    assert (image.image, image.versions) == ("example/train:2026-11", {})
    assert len(matrix.pairs) == 7 * 7 + 1
    assert matrix.probes == ("engine",)
    assert [known.probe for known in matrix.known_failures] == ["abi", "stateless-group"]


def test_the_example_in_the_manual_reads(load, tmp_path):
    for folder in ("src", "docker"):
        (tmp_path / folder).mkdir()
    (tmp_path / "docker/Dockerfile").write_text("FROM example/serve")
    (tmp_path / "pyproject.toml").write_text('[project.optional-dependencies]\nrollout = ["vllm==0.10.0"]')
    page = (ROOT / "docs/matrix.md").read_text()
    assert "candidate" in ids(load(page.split("```yaml\n")[1].split("```")[0]).stacks)


@pytest.mark.parametrize(
    ("typed", "key", "meant"),
    [
        ("python: 3.10", "python", "3.10"),
        ("python: '3.10'", "python", "3.10"),
        ("Python: py3.12", "python", "3.12"),
        ("torch: 2.10", "torch", "2.10"),
        ("torch: ==2.8.0+CU126", "torch", "2.8.0+cu126"),
        ("torch: Latest", "torch", "latest"),
        ("vllm: v0.11.0", "vllm", "0.11.0"),
        ("vLLM: 0.8.5-post1", "vllm", "0.8.5.post1"),
        ("torch-npu: 2.7.1", "torch_npu", "2.7.1"),
        ("vllm-ascend: v0.11.0RC1", "vllm_ascend", "0.11.0rc1"),
        ("cann: 8.2.rc1", "cann", "8.2.RC1"),
        ("cann: 8.2RC1", "cann", "8.2.RC1"),
        ("cuda: cu126", "cuda", "12.6"),
        ("CUDA: 12.6.3", "cuda", "12.6"),
        ("nccl: 2.27.3-1+cuda12.9", "nccl", "2.27.3"),
        ("accelerator: CUDA", "accelerator", "cuda"),
        ("accelerator: npu", "accelerator", "ascend"),
        ("torch_npu: 2.7.1", "accelerator", "ascend"),
        ("arch: arm64", "arch", "aarch64"),
        ("chip: Ascend910B3", "chip", "910b"),
        ("force: Yes", "force", True),
        ("as_of: 2025-1-6", "as_of", "2025-01-06"),
        ("packages: ['MS_Swift[llm] >= 3.8']", "packages", ["ms-swift[llm]>=3.8"]),
        ("env: {A: 010, B: no, C: 1.10}", "env", {"A": "010", "B": "no", "C": "1.10"}),
    ],
)
def test_spellings(load, typed, key, meant):
    (stack,) = load(f"defaults: {{torch: 2.7.1}}\nstacks:\n  - {typed}\n").stacks
    assert stack.entry()[key] == meant


@pytest.mark.parametrize(
    "saved",
    [EXAMPLE.encode("utf-8-sig"), EXAMPLE.encode("utf-16"), EXAMPLE.replace("\n", "\r\n"), f"---\n{EXAMPLE}"],
    ids=["mark", "utf-16", "crlf", "start"],
)
def test_as_editors_save_it(load, saved):
    assert load(saved) == load(EXAMPLE)


@pytest.mark.parametrize("holder", ["x-old", ".old", "_old"])
def test_anchors_and_merges(load, holder):
    text = f"{holder}: &old {{python: 3.10, torch: 2.2.2}}\nstacks: [*old, {{<<: *old, torch: 2.3.0}}]"
    assert ids(load(text).stacks) == ["cuda-py3.10-torch2.2.2", "cuda-py3.10-torch2.3.0"]


ONE = "stacks:\n  - torch: 2.8.0\n"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("", 1, "empty"),
        ("# nothing\n", 1, "empty"),
        ("- torch\n", 1, "must be a mapping"),
        ("version: 1\n", 1, "'stacks' is missing"),
        ("version: 1\nstacks: []\n", 2, "stacks is empty"),
        ("version: 2\nnew_key: 1\n", 1, "upgrade stackshake"),
        ("version: 1\nstack: []\n", 2, "did you mean 'stacks'"),
        ("common: &c {torch: 2.8.0}\nstacks: [*c]", 1, "starts with x-"),
        ("stacks:\n  - {torch:2.8.0}\n", 2, "space after the colon"),
        ("stacks:\n  - python: 3.11\n", 2, "nothing to test"),
        ("stacks:\n  torch: 2.8.0\n", 2, "must be a list"),
        (ONE + "    vlm: 0.11.0\n", 3, "did you mean 'vllm'"),
        (ONE + "    torch: 2.7.1\n", 3, "twice, first on line 2"),
        (ONE + "    torch_npu: 2.8.0\n    torch-npu: 2.8.0\n", 4, "twice, first on line 3"),
        (ONE + "stacks: []\n", 3, "twice"),
        (ONE + "\tpython: 3.10\n", 3, "a tab"),
        (ONE + "    \tpython: 3.10\n", 3, "a tab"),
        (ONE + "    python:\xa03.10\n    vllm: 0.11.0\n", 4, "no-break space"),
        ("```yaml\n" + ONE, 1, "Markdown fence"),
        (ONE + "    python: {a: b}\n", 3, "single value"),
        (ONE + "    python:\n", 3, "empty"),
        (ONE + "    python: []\n", 3, "empty list"),
        (ONE + "    python: 3.1\n", 3, "3.9 or later"),
        (ONE + "    force: maybe\n", 3, "not known"),
        (ONE + "    accelerator: cudda\n", 3, "did you mean 'cuda'"),
        (ONE + "    packages: trl\n", 3, "must be a list"),
        (ONE + "    packages: [trl==1, trl==2]\n", 3, "twice"),
        (ONE + "    packages: [torch==2.7.1]\n", 2, "twice"),
        (ONE + "    env: [A=1]\n", 3, "must be a mapping"),
        (ONE + "    as_of: 2025-02-30\n", 3, "as_of"),
        (ONE + "    as_of: 0001-01-01\n", 3, "as_of"),
        (ONE + "    image: a/b\n", 2, "takes no torch"),
        (ONE + "    accelerator: ascend\n    nccl: 2.27.3\n", 2, "nccl is for accelerator: cuda"),
        (ONE + "    template: gone.j2\n", 3, "no file"),
        (ONE + "    name: !!python/object:os.system x\n", 3, "tag"),
        (ONE + "    name: a\n  - {name: A, torch: 2.7.1}\n", 4, "two different stacks"),
        (ONE + "  - {torch: 2.8.0+cu126, cuda: 12.8}\n", 3, "different builds"),
        (ONE + "---\n" + ONE, 3, "second YAML document"),
        (ONE + "exclude: [{torch: 2.8.0}]\n", 1, "leaves no stack"),
        (ONE + "probes: [engin]\n", 3, "did you mean 'engine'"),
        (ONE + "pairs: some\n", 3, "not known"),
        (ONE + "pairs: [{trainer: nobody, server: '*'}]\n", 3, "matches no stack"),
        (ONE + "pairs:\n  - trainer: *torch*\n", 4, "needs quotes"),
        (ONE + "known_failures: [{stack: a}]\n", 3, "names the probe"),
        (ONE + "known_failures: [{trainer: a, probe: abi}]\n", 3, "either a stack"),
        (ONE.encode() + b"# caf\xe9 au lait\n", 3, "UTF-8"),
    ],
)
def test_refusals_name_the_line_and_the_cause(load, text, line, cause):
    with pytest.raises(InputError) as refusal:
        load(text)
    place, _, message = str(refusal.value).partition(": ")
    assert place.endswith(f"matrix.yaml, line {line}")
    assert cause in message


def axis(key, count):
    return f"{key}: [{', '.join(f'1.{minor}.0' for minor in range(count))}]"


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (ONE + "#" * 2**20, "1 MiB"),
        (BOMB + ONE, "50,000 values"),
        (f"x-a: &a {'y' * 500_000}\nstacks: [{'*a, ' * 1000}]", "50,000 values"),
        ("stacks: " + "[" * 500_000, "20 levels"),
        (f"stacks:\n  - {axis('torch', 1001)}", "1,000 stacks"),
        (
            f"stacks:\n  - {{{', '.join(axis(key, 999) for key in ('torch', 'vllm', 'nccl'))}}}",
            "1,000 stacks",
        ),
        ("stacks:\n" + "".join(f"  - torch: 1.{minor}.0\n" for minor in range(1001)), "1,000 stacks"),
    ],
    ids=["size", "aliases", "long text", "depth", "axis", "product", "items"],
)
def test_limits_are_named(load, text, limit):
    with pytest.raises(InputError, match=f"limit of {limit}"):
        load(text)


def test_the_largest_matrix_is_read(load):
    assert len(load(f"pairs: none\nstacks:\n  - {axis('torch', 1000)}").stacks) == 1000


def test_exclude_takes_any_spelling_and_comes_before_the_checks(load):
    text = """
    stacks: [{torch: [2.7.1+cu126, 2.8.0], cuda: [12.6, 12.8]}]
    exclude: [{torch: v2.7.1+cu126, cuda: cu128}, {torch: 2.8.0, cuda: 12.6}]
    """
    assert [(stack.versions["torch"], stack.versions["cuda"]) for stack in load(text).stacks] == [
        ("2.7.1+cu126", "12.6"),
        ("2.8.0", "12.8"),
    ]


def test_defaults_merge_and_pass_over_stacks_that_they_cannot_apply_to(load):
    cuda, ascend, image = load("""
    defaults: {nccl: 2.27.3, env: {A: 1, B: 1}, packages: [trl==1, peft]}
    stacks: [{torch: 2.8.0, env: {B: 2}, packages: [trl==2]}, {torch_npu: 2.8.0}, {image: a}]
    """).stacks
    assert (cuda.env, cuda.packages) == ({"A": "1", "B": "2"}, ("peft", "trl==2"))
    assert "nccl" in cuda.versions and "nccl" not in ascend.versions
    assert image.packages == ()


def test_ids_tell_stacks_apart_and_do_not_depend_on_their_neighbours(load):
    items = ["{torch: 2.8.0}", "{torch: 2.8.0, env: {A: 1}}", "{torch: 2.8.0, env: {A: 2}}"]
    together = ids(load(f"stacks: [{', '.join(items * 2)}]").stacks)
    assert together == [load(f"stacks: [{item}]").stacks[0].id for item in items]
    assert ids(load("stacks: [{name: n, torch: [2.7.1, 2.8.0]}]").stacks) == ["n-torch2.7.1", "n-torch2.8.0"]


def test_a_stack_written_out_reads_back(load):
    stacks = load(EXAMPLE).stacks
    assert load(json.dumps({"stacks": [stack.entry() for stack in stacks]})).stacks == stacks


THREE = "stacks: [{name: a, torch: 1.0}, {name: b, torch: 2.0}, {name: n, torch_npu: 2.0}]\n"


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ("", ["a+a", "a+b", "b+a", "b+b", "n+n"]),
        ("pairs: None", []),
        ("pairs: [{trainer: b, server: '*'}, {trainer: b, server: a}]", ["b+a", "b+b"]),
    ],
)
def test_pairs(load, pairs, expected):
    assert ids(load(THREE + pairs).pairs) == expected


@pytest.mark.parametrize(
    ("only", "stacks", "pairs"),
    [
        (["a"], ["a"], ["a+a"]),
        (["b", "n"], ["b", "n"], ["b+b", "n+n"]),
        (["b+a"], ["a", "b"], ["b+a"]),
        (["*+a"], ["a", "b"], ["a+a", "b+a"]),
    ],
)
def test_selection(load, only, stacks, pairs):
    selection = select(load(THREE), only)
    assert (ids(selection.stacks), ids(selection.pairs)) == (stacks, pairs)


def test_a_known_failure_needs_no_reason(load):
    (known,) = load(ONE + "known_failures:\n  - stack: a\n    probe: ABI\n    reason:\n").known_failures
    assert (known.probe, known.reason) == ("abi", "listed in the matrix file")


def test_a_selection_of_nothing_is_refused(load):
    with pytest.raises(InputError, match="'a\\+n' matches nothing"):
        select(load(THREE), ["a", "a+n"])


KEYS = st.sampled_from(
    [
        *("version", "defaults", "stacks", "exclude", "probes", "pairs", "known_failures", "topology", "<<"),
        *("torch", "vllm", "python", "cann", "cuda", "nccl", "name", "env", "packages", "image", "base"),
        *("template", "as_of", "chip", "force", "accelerator", "stack", "probe", "trainer", "server"),
    ]
)
WORDS = st.sampled_from(["2.8.0", "3.10", "latest", "*", "[", "npu", "all", "abi", "a.py"]) | st.text(
    max_size=8
)
VALUES = st.recursive(
    WORDS | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
DOCUMENTS = st.builds(
    lambda top, own: json.dumps({"stacks": [{"torch": "2.8.0", **own}], **top}),
    *[st.dictionaries(KEYS, VALUES, max_size=2)] * 2,
)
DAMAGED = st.builds(
    lambda start, length, new: EXAMPLE.encode()[:start] + new + EXAMPLE.encode()[start + length :],
    st.integers(0, len(EXAMPLE)),
    st.integers(0, 20),
    st.binary(max_size=4) | st.text("{}[]:,-&*!|>'\"%?\\\t\n <", max_size=4).map(str.encode),
)


@seed(1)
@settings(max_examples=600, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(DOCUMENTS | DAMAGED)
def test_any_input_is_read_or_refused_with_its_line(load, text):
    try:
        assert load(text).stacks
    except InputError as refusal:
        assert "matrix.yaml, line " in str(refusal)


AXES = st.fixed_dictionaries(
    {"torch": st.lists(st.sampled_from(["2.2.2", "2.6.0", "2.8.0"]), min_size=1, unique=True)},
    optional={
        "python": st.lists(st.sampled_from(["3.10", "3.11", "3.12"]), min_size=1, unique=True),
        "nccl": st.lists(st.sampled_from(["2.21.5", "2.27.3"]), min_size=1, unique=True),
    },
)


@seed(1)
@settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(AXES, min_size=1, max_size=3), st.sampled_from(["2.2.2", "2.6.0"]))
def test_axes_expand_to_each_combination_once_less_the_excluded(load, items, excluded):
    items = [*items, {"torch": ["2.9.0"]}]
    matrix = load(json.dumps({"stacks": items, "exclude": [{"torch": excluded, "python": "3.10"}]}))
    wanted = {
        (torch, python, nccl)
        for item in items
        for torch in item["torch"]
        for python in item.get("python", ["3.11"])
        for nccl in item.get("nccl", [None])
        if (torch, python) != (excluded, "3.10")
    }
    assert {tuple(map(stack.versions.get, ("torch", "python", "nccl"))) for stack in matrix.stacks} == wanted
    assert len(set(ids(matrix.stacks))) == len(matrix.stacks) == len(wanted)
    assert len(set(ids(matrix.pairs))) == len(matrix.pairs) == len(wanted) ** 2
