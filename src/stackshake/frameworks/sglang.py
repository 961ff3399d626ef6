"""SGLang as a server."""

from stackshake.catalogue.components import COMPONENTS
from stackshake.frameworks.base import Framework

SGLANG = Framework(component=COMPONENTS["sglang"])
