"""Speed benchmarks and simulation studies; run one with ``python -m benchmarks.NAME``."""
