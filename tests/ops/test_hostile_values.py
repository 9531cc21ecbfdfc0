"""What is in an array cannot harm the process either: indices, divisors and odd bools."""

import contextlib
import threading

import numpy as np
import pytest

from opsmith.project import Project
from opsmith.project_files import apply, find_changes
from opsmith.testing.packages import import_package
from opsmith.testing.views import Guarded

SPECS = """
op: pairs
devices: [cpu]
dtypes: {I: [int8, int64, uint64]}
inputs: {table: "float32[V]", ids: "I[N]"}
outputs: {y: "float32[N]"}
math: y[n] = table[4 * ids[n] + 1]
grad: {wrt: [table]}
---
op: add_rows
devices: [cpu]
inputs: {table: "float32[V, D]", ids: "int64[N]", rows: "float32[N, D]"}
updates: [table]
math: table[ids[n], d] += rows[n, d]
---
op: sample
devices: [cpu]
inputs: {x: "float32[L]", at: "float32[N]"}
outputs: {y: "float32[N]"}
math: y[n] = fill(x[int(at[n]) + 2], -1)
---
op: divide
devices: [cpu]
dtypes: {I: [int8, int64]}
inputs: {a: "I[N]", b: "I[N]"}
outputs: {quotient: "I[N]", remainder: "I[N]"}
math: |
  quotient[n] = a[n] // b[n]
  remainder[n] = a[n] % b[n]
---
op: repeat
devices: [cpu]
inputs: {x: "float32[N]"}
attrs: {times: int}
outputs: {y: "float32[N]"}
math: y[n] = x[n // times] + x[n % times % N]
---
op: count
devices: [cpu]
inputs: {mask: "bool[N]"}
outputs: {total: "float32[]"}
math: total = sum(1.0, where=mask[n])
"""


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    (folder / "ops.yaml").write_text(SPECS, "utf-8")
    apply(find_changes(Project(folder, folder / "hostile_ops", None, None).render()))
    return import_package(folder / "hostile_ops")


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [
        ("int8", [-128, -1, 64, 127]),
        ("int64", [-(2**32), -1, 2**30, 2**32, 2**61, 2**63 - 1]),
        ("uint64", [2**32, 2**61, 2**64 - 1]),
    ],
)
def test_an_index_that_narrower_arithmetic_would_wrap_into_range_is_refused(mine, dtype, bad):
    table, ids, out = np.arange(200, dtype=np.float32), np.full(37, 49, dtype), np.zeros(37, np.float32)
    assert (mine.pairs(table, ids) == 197).all()
    for value in bad:
        ids[-1] = value
        with pytest.raises(IndexError, match="pairs: .*`ids`"):
            mine.pairs(table, ids, out=out)
        with pytest.raises(IndexError, match="pairs_grad: .*`ids`"):
            mine.pairs_grad(out + 1, table.shape, ids, out=table)
    assert not out.any() and table[-1] == 199


def test_indices_that_another_thread_spoils_after_their_check_stay_inside(mine):
    table, ids, stop = Guarded(np.zeros((5, 8), np.float32)), np.zeros(100_000, np.int64), threading.Event()
    rows = np.ones((len(ids), 8), np.float32)
    mine.add_rows(table.array, ids, rows)

    def spoil():
        while not stop.is_set():
            for value in (-1, 0, 5, 0, 2**40, 0):
                ids[-1] = value

    (spoiler := threading.Thread(target=spoil)).start()
    try:
        for _ in range(60):
            with contextlib.suppress(IndexError):
                mine.add_rows(table.array, ids, rows)
    finally:
        stop.set()
        spoiler.join()
    assert table.intact


def test_an_index_from_any_float_is_outside_unless_its_value_is_inside(mine):
    at = np.float32([1.5, np.inf, -np.inf, -3, 2.0**31, 2.0**32, 2.0**63, -(2.0**63), 2.0**64, 3e38] * 4)
    assert mine.sample(np.arange(9, dtype=np.float32), at).tolist() == [3, *[-1] * 9] * 4


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_integer_division_never_traps(mine, dtype):
    edges = [np.iinfo(dtype).min, -7, -1, 0, 1, 3, np.iinfo(dtype).max]
    a, b = (side.ravel().astype(dtype) for side in np.meshgrid(edges, edges))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(mine.divide(a, b), np.divmod(a, b))


def test_a_subscript_may_be_divided_by_zero(mine):
    x = np.arange(4, dtype=np.float32)
    assert mine.repeat(x, times=2).tolist() == [0, 1, 1, 2]
    assert mine.repeat(x + 1, times=0).tolist() == [2] * 4
    assert mine.repeat(x[:0], times=0).size == 0
    with pytest.raises(ValueError, match="repeat: "):
        mine.repeat(x, times=-1)


def test_any_byte_but_zero_is_true(mine):
    assert mine.count(np.arange(256, dtype=np.uint8).view(bool)) == 255
