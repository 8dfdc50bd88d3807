"""Multi-seed experiments with stored results, tables and plots, shared by ``sb3-pgfdc compare`` and the benchmarks."""
