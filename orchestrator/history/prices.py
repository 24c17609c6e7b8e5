"""What devices cost: by the fleet file, or else by the hub, if it answers at once."""

import contextlib
import threading
from collections.abc import Collection
from pathlib import Path

from orchestrator.errors import InputError, OrchError
from orchestrator.values import RunWarning

_HUB_PATIENCE_S = 2.0


def prices(
    devices: Collection[str], config: Path | str | None, key: str = "price"
) -> tuple[dict[str, float], list[RunWarning]]:
    """Each known `price` or `price_per_hour`. Only a fleet file that was named can fail a comparison."""
    from orchestrator.fleet.config import load

    try:
        settings = load(config)
    except InputError as error:
        if config:
            raise
        return {}, [RunWarning("no_prices", f"prices are left out: {error}")]
    known = {name: price for name, device in settings.devices.items() if (price := getattr(device, key))}
    # A device with workers in this file belongs to this hub, which knows no more than the file.
    foreign = [name for name in devices if name not in settings.devices or not settings.devices[name].workers]
    if not settings.tracker or all(name in known for name in foreign):
        return known, []
    published: list[dict[str, float]] = []
    asking = threading.Thread(target=_ask_hub, args=(config, key, published), daemon=True)
    asking.start()
    asking.join(_HUB_PATIENCE_S)
    if not published:
        message = "the hub did not answer, so its prices are left out; set them in your own fleet file"
        return known, [RunWarning("no_prices", message)] if settings.tracker.ssh else []
    return published[0] | known, []


def _ask_hub(config: Path | str | None, key: str, answers: list[dict[str, float]]) -> None:
    from orchestrator.fleet.fleet import Fleet

    with contextlib.suppress(OrchError, OSError), contextlib.closing(Fleet(config)) as fleet:
        if not fleet.trouble:
            devices = fleet.listed.hub.devices if fleet.listed.hub else {}
            answers.append({name: each[key] for name, each in devices.items() if each.get(key)})
