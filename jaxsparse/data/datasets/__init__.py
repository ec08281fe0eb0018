"""Data sets that are read from files."""

__all__: list[str] = []
