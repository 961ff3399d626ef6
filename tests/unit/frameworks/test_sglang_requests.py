"""The parts of SGLang's probes that need no torch: where they apply, and how requests are compared."""

import dataclasses
import json
import types

import pytest

from stackshake.frameworks import FRAMEWORKS
from stackshake.frameworks.protocol import endpoints
from stackshake.probing.prober import Prober
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Hardware
from stackshake.util.resources import PROBES
from stand_ins import small_stack

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(PROBES)
    from inside.frameworks.sglang import messages

SGLANG = {"torch": "2.8.0", "sglang": "0.5.5"}


@pytest.mark.parametrize("trainer", [{"torch": "2.6.0"}, SGLANG, {**SGLANG, "verl": "0.6.1"}])
def test_any_trainer_drives_an_sglang_server(trainer):
    client, server = endpoints(FRAMEWORKS.values(), trainer, SGLANG)
    assert (client.code, server.code) == ("frameworks.sglang.client:train", "frameworks.sglang.server:serve")


def test_only_a_server_with_sglang_waits_for_weight_update(tmp_path):
    plain = small_stack(tmp_path / "plain")
    sglang = small_stack(tmp_path / "sglang", files={"sglang/__init__.py": ""}, dists={"sglang": "0.5.5"})
    with Prober(Hardware(), ProbeOptions(only=("weight-update",))) as prober:
        assert [each.status for each in prober.pair(plain, sglang).probes] == ["untested"]
        assert not prober.pair(sglang, plain).probes
        assert not prober.stack(plain).probes


def test_a_releases_routes_and_fields_come_from_its_request_classes():
    @dataclasses.dataclass
    class Update:
        names: list
        group_name: str = "weights"
        tags: list = dataclasses.field(default_factory=list)

    module = types.SimpleNamespace(UpdateWeightsFromDistributedReqInput=Update)
    assert messages.schema_of(module) == {
        "/update_weights_from_distributed": {"names": True, "group_name": False, "tags": False}
    }


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({}, "it needs the field 'ids', which the trainer does not send"),
        (
            {"id": 1, "kind": 2, "flush": 3},
            "it needs the field 'ids', which the trainer does not send,"
            " and does not know the fields 'id', 'kind'",
        ),
        ({"ids": [1], "kind": 2}, "no session is open"),
    ],
)
def test_a_refusal_is_explained_by_the_fields_or_else_in_the_servers_words(body, expected):
    answer = json.dumps({"success": False, "message": "no session is open"})
    request = messages.CheckedCall("POST", "/route", body, 400, answer, taken={"ids": True, "flush": False})
    assert request.reason() == expected
