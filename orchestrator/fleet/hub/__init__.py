"""The daemon behind `orch tracker start`: the tracker, and a link to each host of the fleet."""
