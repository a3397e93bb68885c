"""Local clusters with stand-in GPUs, for the demo, the tests and the benchmarks."""
