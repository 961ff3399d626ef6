"""What torch_npu adds to torch, for a stand-in card. STAND_IN_UUID chooses how a card tells its UUID."""

import os
import types

import stand_in_card
import torch

_VISIBLE = stand_in_card.visible_cards("ASCEND_RT_VISIBLE_DEVICES")


def _properties(card):
    shapes = {
        "absent": {},  # up to 2.6.0
        "None": {"uuid": None},  # the releases for CANN 8.3
        "zeros": {"uuid": "00000000-0000-0000-0000-000000000000"},  # later ones, where CANN tells none
        "real": {"uuid": f"5a1e0000-0000-0000-0000-{_VISIBLE[card]:012}"},
        "one for all": {"uuid": "5a1e0000-0000-0000-0000-000000000000"},
    }
    return types.SimpleNamespace(**shapes[os.environ["STAND_IN_UUID"]])


npu = types.ModuleType("torch.npu")
vars(npu).update(
    stand_in_card.runtime("npu", _VISIBLE),
    device_count=lambda: len(_VISIBLE),
    get_device_name=lambda card: "Ascend910B2",
    get_device_properties=_properties,
    is_available=lambda: bool(_VISIBLE),
)
torch.utils.rename_privateuse1_backend("npu")
torch._register_device_module("npu", npu)
torch.version.cann = "8.2.RC1"
stand_in_card.carry_on_gloo("hccl")
