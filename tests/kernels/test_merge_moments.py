import numpy as np
import pytest

from jaxsparse.kernels.merge_moments import merge_moments, table_row
from tests.helpers import assert_close


@pytest.mark.parametrize("counts", [1, 3])
def test_against_the_joined_rows(backend, rng, counts):
    sizes = np.array([[70_000, 2, 0], [0, 0, 0], [5, 1, 0], [9, 9, 9]], np.int32)[:, :counts]
    tags = np.int32([[0, 9], [1, 2**31 - 1], [1, 65_536], [0, 0]])
    values = [[rng.normal(d, 2, n) for n in np.resize(row, 3)] for d, row in enumerate(sizes)]

    def stats(columns):
        return np.float32([[f(c) if len(c) else 0 for c in columns] for f in (np.mean, np.var)])

    table = np.stack(
        [table_row(n, stats(v), t) for n, v, t in zip(sizes, values, tags, strict=True)]
    )
    table[3, :6] = np.nan  # The last device is no member.
    count, merged, tag = merge_moments(table * np.float32(1 + 2e-7), np.arange(4) < 3, 3, counts)

    assert count.tolist() == sizes[:3].sum(axis=0).tolist()
    assert_close(merged, stats([np.concatenate(c) for c in zip(*values[:3], strict=True)]), 1e-6)
    assert tag.tolist() == [1, 2**31 - 1]
