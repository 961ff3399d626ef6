"""What a secret looks like, in a stack's variables, in a log and in a report."""

import pytest

from stackshake.util.redact import redact, redact_env, redact_prose, secret_values

NAMES = "DB_PASS MYSQL_PWD OBS_SK ACCESSKEY SECRETKEY OPENAI_API_KEYS HF_TOKEN2 PGPASSWORD wandb_api_key"


@pytest.mark.parametrize("name", NAMES.split())
def test_a_secret_variable_is_masked_by_its_name_and_wherever_its_value_turns_up(name):
    env = {name: "zq7x"}
    assert redact_env(env) == {name: "***"}
    assert redact("sent zq7x, not azq7xa", secret_values(env)) == "sent ***, not azq7xa"
    assert "zq7x" not in redact(f"export {name}=zq7x")


@pytest.mark.parametrize(
    "value",
    [
        "https://me:zq/7x@host/simple",
        "https://me:12/zq7x@host",
        "me:zq7x@host:5432",
        "redis://:zq@7x@[::1]/0",
    ],
)
def test_a_password_inside_a_value_is_masked(value):
    assert "zq" not in redact_env({"TARGET": value})["TARGET"]
    assert "zq" not in redact(f"cannot reach {value} now", secret_values({"TARGET": value}))


@pytest.mark.parametrize(
    "text",
    [
        "non-default args: {'api_key': ['zq7x', 'zq8y'], 'port': 8000}",
        "vllm serve m --api-key zq7x zq8y --port 8000",
        "vllm serve m --api-key zqa zqb --port 8000",
        "PASSWORD  =  zq7x 8000",
        "connect me:zq7x@db port 8000",
        "eyJzq7xaaaaaaaa.eyJzq.zq glpat-zq7xaaaaaaaaaaaa 8000",
    ],
)
@pytest.mark.parametrize("mask", [redact, redact_prose])
def test_a_secret_in_text_is_masked_and_the_rest_stays(text, mask):
    assert "zq" not in mask(text)
    assert "8000" in mask(text)


def test_what_only_resembles_a_secret_stays():
    env = {"PWD": "/work", "TOKENIZERS_PARALLELISM": "false", "NCCL_IB_PKEY": "0x1", "MAX_TOKENS": "4096"}
    env |= {"IMAGE": "example/train:v1@sha256:abc", "LD_LIBRARY_PATH": "/a:/b"}
    assert redact_env(env) == env
    assert secret_values(env | {"USE_AUTH": "true"}) == []
    text = "http://host:8000/a@b train:v1@sha256:abc c10::foo@GLIBC_2.3 git@host:org/repo@v1 first_pass: 3"
    assert redact(text) == text
    assert redact("--api-key zq7x with vllm 0.11.0") == "--api-key *** with vllm 0.11.0"


@pytest.mark.parametrize(
    "rest",
    [
        "RuntimeError: CUDA out of memory",
        "transformers 4.57.1",
        "vllm==0.11.0",
        "torch2.8+cu128",
        "NCCL_DEBUG=INFO",
        "Segmentation fault",
        "crashes immediately on startup",
        "启动后卡住",
        "2>&1 | tee log",
    ],
)
@pytest.mark.parametrize("keys", ["zq7x", "zq7x zq8y", "zq7x 'zq 8y' Zq9/a+b=="])
def test_the_words_after_several_keys_stay(keys, rest):
    assert redact(f"vllm serve m --api-key {keys} {rest}") == f"vllm serve m --api-key *** {rest}"


@pytest.mark.parametrize("keys", ["zq7x zqb", "zqa zqb", "zqa zqb zqc", "zq7x zqb zq8y", "zq7x\tZQB"])
@pytest.mark.parametrize("rest", ["", " --port 8000", " \\\n  --port 8000", " > log"])
def test_a_further_key_may_be_a_plain_word(keys, rest):
    assert redact(f"--api-key {keys}{rest}") == f"--api-key ***{rest}"


@pytest.mark.parametrize(
    "text",
    [
        "Command '['vllm', 'serve', '--api-key', 'zq7x', 'zq 8y', '--port', '8000']' returned 1",
        '{"args": "[\\"--hf-token\\", \\"zq7x\\", \\"--port\\", \\"8000\\"]"}',
        'args = [\n    "--api-key",\n    "zq7x",\n    "--port=8000",\n]',
        "args:\n  - --api-key\n  - zq7x\n  - --port\n  - '8000'",
        "vllm serve m --api-key \\\n  zq7x \\\n  zq8y \\\n  --port 8000",
        "vllm serve m --hf-token\\\r\n  zq7x --port 8000",
        "export HF_TOKEN=\\\nzq7x PORT=8000",
        "- name: HF_TOKEN\n  value: zq7x\n- name: PORT\n  value: '8000'",
        "- value: zq7x\n  name: HF_TOKEN\n- value: 8000\n  name: PORT",
        '[{"name": "DB_PASS", "value": "zq 7x"}, {"name": "PORT", "value": "8000"}]',
        "ENV HF_TOKEN zq7x\nENV PORT 8000",
        "os.environ['HF_TOKEN'] = 'zq7x'; os.environ['PORT'] = '8000'",
        "curl -sSu me:zq7x http://host:8000/",
        "curl http://host:8000/ \\\n  --user 'me:zq7x'",
        "docker login -u me -p zq7x host:8000",
        "AccountName=a;AccountKey=zq7x==;Port=8000",
        "posting to https://chat.example/api/webhooks/12/zq7x took 8000 ms",
    ],
)
def test_a_secret_is_masked_however_its_command_or_file_is_written(text):
    assert "zq" not in redact(text)
    assert "8000" in redact(text)
