"""Puts TVM's runtime and orch_worker on a host that has only SSH and Python."""

from orchestrator.fleet.provision.agent import agent_command
from orchestrator.fleet.provision.facts import Card, HostFacts, Python, UnusableHostError, why_unusable
from orchestrator.fleet.provision.installing import Plan, install, plan, uninstall
from orchestrator.fleet.provision.nvidia import why_gpu_unusable
from orchestrator.fleet.provision.probing import probe
from orchestrator.fleet.provision.remote import NotProvisionedError, ProvisionError

__all__ = [
    "Card",
    "HostFacts",
    "NotProvisionedError",
    "Plan",
    "ProvisionError",
    "Python",
    "UnusableHostError",
    "agent_command",
    "install",
    "plan",
    "probe",
    "uninstall",
    "why_gpu_unusable",
    "why_unusable",
]
