"""Reading and writing point clouds, and reading meshes: one module for each format."""

from jaxsparse.data.formats.labelled import check_labels, labelled_name, write_labelled
from jaxsparse.data.formats.reading import SUFFIXES, read, read_mesh
from jaxsparse.data.formats.writing import write

__all__ = [
    "SUFFIXES",
    "check_labels",
    "labelled_name",
    "read",
    "read_mesh",
    "write",
    "write_labelled",
]
