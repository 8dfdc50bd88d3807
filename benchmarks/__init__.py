"""The benchmark report (``python -m benchmarks.table``) and the speed comparison (``python -m benchmarks.speed``)."""
