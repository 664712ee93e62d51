"""`bdi autopilot`, which trains, gates and rolls out adapters with nobody watching."""
