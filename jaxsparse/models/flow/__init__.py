"""Rigid scene flow: the network, its matching, and the rigid bodies that follow from it."""

__all__: list[str] = []
