"""A cloud as the named columns that a writer stores: the reverse of `to_cloud.cloud_of`."""

import re

import numpy as np

from jaxsparse.cloud import PointCloud
from jaxsparse.errors import SparseError
from jaxsparse.formats.columns import AXES, COLOURS, standard_name

Fields = dict[str, np.ndarray]
LABEL = "label"


def fields_of(cloud: PointCloud) -> Fields:
    """Returns x, y, z, the features and any label, each in the first type that holds it exactly."""
    features = np.empty((len(cloud), 0)) if cloud.features is None else cloud.features
    names = cloud.feature_names or tuple(f"feature_{i}" for i in range(features.shape[1]))
    _check_names(names)
    fields = dict(zip(AXES, _exactly(cloud.xyz, "xyz", "f4", "f8").T, strict=True))
    for name, values in zip(names, features.T, strict=True):
        whole = ("u1", "u2") if name in (*COLOURS, "alpha") else ()  # As viewers expect colours.
        fields[name] = _exactly(values, name, *whole, "f4", "f8")
    if cloud.labels is not None:
        fields[LABEL] = _exactly(np.broadcast_to(cloud.labels, len(cloud)), "a label", "i4")
    return fields


def records(fields: Fields) -> np.ndarray:
    """Returns one little-endian record for each point."""
    dtype = [(name, values.dtype.newbyteorder("<")) for name, values in fields.items()]
    return np.rec.fromarrays(list(fields.values()), dtype=dtype)


def require_labels_within(labels: np.ndarray, limit: int, what: str) -> None:
    if (bad := labels[(labels < 0) | (labels > limit)]).size:
        raise SparseError(f"{what} holds labels from 0 to {limit:,}, and the cloud has {bad[0]}")


def check_name(name: str, owner: str) -> None:
    """A name goes into headers as it is, so it must be one plain word."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9]\w{0,25}", name, re.ASCII)):
        raise SparseError(
            f"{owner}'s name must be 1 to 26 ASCII letters, digits or underscores, and start "
            f"with no underscore, unlike {name!r}"
        )


def _check_names(names: tuple[str, ...]) -> None:
    taken = {*AXES, LABEL}
    for name in names:
        check_name(name, "a feature")
        if standard_name(name) in taken:
            raise SparseError(f"two fields would be read back as {standard_name(name)!r}")
        taken.add(standard_name(name))


def _exactly(values: np.ndarray, name: str, *dtypes: str) -> np.ndarray:
    if values.dtype.kind != "c":
        for dtype in dtypes:
            with np.errstate(invalid="ignore", over="ignore"):
                stored = values.astype(dtype)
                back = stored.astype(values.dtype)
            if (((back == values) & (stored == values)) | (stored != stored)).all():
                return stored
    raise SparseError(f"{name} has a value that {np.dtype(dtypes[-1])} cannot hold")
