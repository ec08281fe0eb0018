"""Reading point clouds and meshes from files: one module for each format."""

from jaxsparse.data.formats.reading import SUFFIXES, read, read_mesh

__all__ = ["SUFFIXES", "read", "read_mesh"]
