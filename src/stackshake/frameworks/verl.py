"""verl: it reaches its servers through Ray, so it has no HTTP client for `protocol`."""

from stackshake.catalogue.components import COMPONENTS
from stackshake.frameworks.base import Framework

VERL = Framework(component=COMPONENTS["verl"])
