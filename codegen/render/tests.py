"""Renders an op's test file. The checks themselves are in `opsmith.testing`."""

from dataclasses import asdict

from ..spec.model import Op
from ..testing.variants import QUICK_VARIANTS, Variant, quick_count, variants
from .environment import bracketed, render
from .op_text import literal


def render_tests(op: Op, specs: str, package: str) -> str:
    """`specs` and `package` are the folders' paths from the tests' folder, with forward slashes."""
    by_device = {device: variants(op, device) for device in ("cpu", "cuda") if device in op.devices}
    if by_device.get("cuda") == by_device.get("cpu"):
        lists, names = {"VARIANTS": by_device["cpu"]}, dict.fromkeys(by_device, "VARIANTS")
    else:
        names = {device: f"{device.upper()}_VARIANTS" for device in by_device}
        lists = {names[device]: found for device, found in by_device.items()}
    return render(
        "tests.py.j2",
        op=op,
        suite=[literal(op.name), f"specs=HERE / {literal(specs)}", f"package=HERE / {literal(package)}"],
        lists={name: [_source(variant) for variant in found] for name, found in lists.items()},
        cpu=names.get("cpu"),
        cuda=names.get("cuda"),
        quick=QUICK_VARIANTS,
        quick_forward=quick_count(op),
    )


def _source(variant: Variant) -> str:
    dtypes, attributes, *rest = asdict(variant).items()
    positional = [dtypes[1], attributes[1]] if attributes[1] else [dtypes[1]]
    keywords = [f"{name}={literal(value)}" for name, value in rest if value]
    return bracketed([*map(literal, positional), *keywords], "Variant(", "),", depth=1)
