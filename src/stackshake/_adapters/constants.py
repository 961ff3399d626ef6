"""Released tables, made from those that replaced them."""

from stackshake.accelerators import DEFAULT
from stackshake.catalogue import components, recipes
from stackshake.catalogue.components import COMPONENTS
from stackshake.frameworks import built_in, probe_names
from stackshake.util.versions import numbers

VERSION_KEYS = components.axes()
KEYS = tuple(COMPONENTS)
HEADLINE = components.headline()
CORE = components.core()
TRAINERS = components.add_ons()
FOLLOWERS = {key: COMPONENTS[key].brings for key in CORE}
PROBE_NAMES = probe_names()
ON_REQUEST = tuple(probe.name for probe in built_in(DEFAULT.library) if probe.on_request)
CANN_OF_TORCH_NPU = {
    made: numbers(cann)[:2] for cann, row in recipes.torch_npu_by_cann().items() for made in row
}
RUNTIMES = ("auto", "docker", "venv")
