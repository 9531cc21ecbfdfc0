"""Specs that no built-in op resembles, at all three levels."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from cuda_targets import PLACES, target_at

from opsmith.project import Project
from opsmith.project_files import apply, find_changes
from opsmith.testing import Suite, cuda
from opsmith.testing.packages import import_package, load_ops
from opsmith.testing.variants import variants

SPECS = Path(__file__).resolve().parent / "specs"


def cases(quick):
    return [
        pytest.param(name, variant, id=f"{name}-{variant}", marks=[pytest.mark.full] * (number >= quick))
        for name, op in load_ops(SPECS).items()
        for number, variant in enumerate(variants(op, "cuda"))
    ]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda") / "forms"
    apply(find_changes(Project(SPECS, folder, None, None).render()))
    return folder


@pytest.mark.parametrize("level", ["simulator", "ptx"])
@pytest.mark.parametrize(("name", "variant"), cases(quick=1))
def test_without_a_gpu(package, name, variant, level):
    cuda.check(level, Suite(name, SPECS, package), variant)


@pytest.mark.parametrize(("name", "variant"), cases(quick=1))
def test_with_64_bit_indices(package, name, variant):
    Suite(name, SPECS, package).check_forward(variant, target_at("64-bit", import_package(package)))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("rows", [2, 2000], ids=["dense", "sparse"])
def test_duplicates_in_a_16_bit_update_are_rounded_once(package, place, rows):
    target = target_at(place, forms := import_package(package))
    ones = np.ones((1024, 1), ml_dtypes.bfloat16)
    table = target.upload(np.zeros((rows, 1), ones.dtype))
    forms.add_rows(table, target.upload(np.ones(1024, np.int64)), target.upload(ones))
    assert target.download(table)[:2].tolist() == [[0], [1024]]


@pytest.mark.device
@pytest.mark.parametrize(("name", "variant"), cases(quick=100))
def test_on_a_device(package, name, variant):
    cuda.check("device", Suite(name, SPECS, package), variant)
