"""The devices: their config, the tracker, and the workers that serve them."""
