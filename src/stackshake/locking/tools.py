"""What locking one stack works with."""

from dataclasses import dataclass

from stackshake.locking.resolver import Resolver
from stackshake.locking.source_metadata import MetadataReader
from stackshake.locking.wheel_cache import WheelCache


@dataclass(frozen=True, kw_only=True)
class LockTools:
    """The resolver, the downloads and the reader of sources, all set to the same indexes."""

    resolver: Resolver
    wheels: WheelCache
    sources: MetadataReader
