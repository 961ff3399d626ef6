"""The schema for editors takes what stackshake takes."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from stackshake import cli
from stackshake.errors import InputError
from stackshake.matrix import load
from stackshake.matrix.schema import matrix_schema
from stackshake.matrix.stacks import stack_keys
from stackshake.util import resources

VALIDATOR = jsonschema.Draft7Validator(matrix_schema())


def test_plan_prints_a_schema_of_every_key(capsys):
    assert cli.run(["plan", "--schema"]) == 0
    schema = json.loads(capsys.readouterr().out)
    jsonschema.Draft7Validator.check_schema(schema)
    assert {key.replace("-", "_") for key in schema["properties"]} == set(load._KEYS)
    stack = schema["properties"]["stacks"]["items"]["properties"]
    assert {key.replace("-", "_") for key in stack} == set(stack_keys())


@pytest.mark.parametrize(
    "path",
    [
        resources.MATRIX,
        Path(cli.__file__).parents[1] / "starter/matrix.yaml",
        Path(__file__).parents[1] / "compat/release-1/every-key.yaml",
    ],
    ids=["default", "starter", "released"],
)
def test_real_files_fit(path):
    VALIDATOR.validate(yaml.load(path.read_text(), _WithoutDates))


class _WithoutDates(yaml.SafeLoader):
    """As editors read YAML."""


_WithoutDates.add_constructor("tag:yaml.org,2002:timestamp", yaml.SafeLoader.construct_scalar)


@pytest.mark.parametrize(
    "text",
    [
        "stacks: [{vlm: 0.11.0}]",
        "stacks: [{vllm: 0.11.0, role: [trainer]}]",
        "stacks: [{vllm: 0.11.0}]\ndefaults: {name: a}",
        "stacks: [{vllm: 0.11.0}]\npairs: [{trainer: '*'}]",
        "pairs: all",
    ],
)
def test_what_the_schema_marks_is_refused(tmp_path, text):
    assert not VALIDATOR.is_valid(yaml.safe_load(text))
    (tmp_path / "matrix.yaml").write_text(text)
    with pytest.raises(InputError):
        load.load_matrix(tmp_path / "matrix.yaml")
