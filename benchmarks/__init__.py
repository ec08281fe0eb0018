"""Speed and memory on a CPU, beside spconv and PyTorch: `python -m benchmarks --help`."""

__all__: list[str] = []
