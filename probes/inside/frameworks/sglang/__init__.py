"""SGLang as a server: its weight-update group, its HTTP app, and a trainer that drives both."""

from inside.frameworks.sglang.no_card import without_card as without_card

PACKAGES = ("sglang", "torch")
