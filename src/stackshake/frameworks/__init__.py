"""Frameworks, one file each, and the list of all built-in probes, most of which they bring."""

from stackshake.accelerators import ACCELERATORS
from stackshake.catalogue.components import COMPONENTS
from stackshake.catalogue.probes import STATIC_CHECKS, ProbeSpec, torch_probes
from stackshake.frameworks import protocol
from stackshake.frameworks.base import Framework
from stackshake.frameworks.sglang import SGLANG
from stackshake.frameworks.swift import SWIFT
from stackshake.frameworks.trl import TRL
from stackshake.frameworks.verl import VERL
from stackshake.frameworks.vllm import VLLM

FRAMEWORKS = {framework.key: framework for framework in (VLLM, TRL, SWIFT, VERL, SGLANG)}


def register_framework(framework: Framework) -> None:
    """Make a framework, its component and its probes known to this process."""
    FRAMEWORKS[framework.key] = framework
    COMPONENTS[framework.key] = framework.component


def built_in(backend: str) -> tuple[ProbeSpec, ...]:
    """The probes after the static checks, in the order in which they run: those on CPU first.

    `backend` is the name of the accelerator's own probe, such as nccl.
    """
    own = (probe for framework in FRAMEWORKS.values() for probe in framework.probes(backend))
    return tuple(
        sorted((*torch_probes(backend), *own, *protocol.PROBES), key=lambda probe: probe.runs_on != "cpu")
    )


def probe_names() -> tuple[str, ...]:
    """The names of the built-in probes of every accelerator, in the order in which they run."""
    lists = [built_in(accelerator.library) for accelerator in ACCELERATORS.values()]
    return (*STATIC_CHECKS, *dict.fromkeys(probe.name for step in zip(*lists, strict=True) for probe in step))
