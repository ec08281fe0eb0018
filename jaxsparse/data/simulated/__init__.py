"""Data sets that need no download."""

__all__: list[str] = []
