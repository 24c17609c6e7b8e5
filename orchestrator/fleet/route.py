"""The way from this controller to a tracker and to the workers that it grants."""

from typing import TYPE_CHECKING

from orch_worker.tracker_client import Address

if TYPE_CHECKING:
    from orchestrator.fleet.ssh import Tunnel


class Route:
    """Direct, or through SSH to the hub, where the addresses that the tracker gives are meant."""

    def __init__(self, tracker: Address, tunnel: "Tunnel | None" = None) -> None:
        self.address = tracker
        self.tunnel = tunnel

    @property
    def tracker(self) -> Address:
        return self.reach(self.address)

    def reach(self, address: Address) -> Address:
        return self.tunnel.forward(*address) if self.tunnel else address
