"""Each module is one: `python -m benchmarks.NAME`. `docs/benchmarks.md` has the figures."""
