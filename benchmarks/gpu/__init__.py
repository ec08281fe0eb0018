"""The GPU benchmark: `python -m benchmarks.gpu`."""

__all__: list[str] = []
