"""Renders the files of a generated package, by their paths inside it."""

import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import passes, runtime
from ..runtime.lazy import EXPORTS
from ..spec.model import Op
from .environment import bracketed, render
from .op import render_op
from .op_programs import lower_instances
from .op_signature import dtype_table, dtype_variables
from .op_text import literal


def with_gradient(op: Op) -> list[Op]:
    return [op, passes.gradient_op(op)] if op.grad else [op]


def function_names(op: Op) -> list[str]:
    return [op.name, f"{op.name}_grad"] if op.grad else [op.name]


def back_end(device: str) -> Any:
    """The module with a device's `render_module` and `explain`."""
    return import_module(f".{device}", __package__)


def op_files(op: Op) -> dict[str, str]:
    """The modules of one function, be it an op or a gradient."""
    lowered = lower_instances(op)
    files = {f"_ops/{op.name}.py": render_op(op, lowered)}
    programs = {name: program for instance in lowered for name, program in instance.programs.items()}
    for device in op.devices:
        files[f"_{device}/{op.name}.py"] = back_end(device).render_module(
            op.name, programs, lowered[0].groups
        )
    return files


def shared_files(ops: Sequence[Op]) -> dict[str, str]:
    """All but the ops' own modules."""
    names = sorted(name for op in ops for name in function_names(op))
    devices = sorted({device for op in ops for device in op.devices})
    declarations = [
        _declaration(name, op if name == op.name else passes.differentiable_part(op))
        for op in ops
        for name in function_names(op)
    ]
    families = sorted(set(re.findall(r"[ *](FLOATS|INTEGERS)[,)}]", "".join(declarations))))
    files = {
        "__init__.py": render("package.py.j2", ops=names, exports=map(literal, sorted([*names, *EXPORTS]))),
        "py.typed": "",
        "_registry.py": render("registry.py.j2", families=families, declarations=declarations),
        "_ops/__init__.py": '"""The public functions: a module for each."""\n',
    }
    files |= {f"_{d}/__init__.py": render("kernels/package.py.j2", device=d) for d in devices}
    return files | _runtime_files(devices)


def _runtime_files(devices: Sequence[str]) -> dict[str, str]:
    root = Path(runtime.__file__).parent
    # The CPU's part is always there: it holds the quick look-up, and the thread settings.
    paths = [path for path in root.rglob("*.py") if "cuda" in devices or root / "cuda" not in path.parents]
    return {
        f"_runtime/{path.relative_to(root).as_posix()}": path.read_text("utf-8") for path in sorted(paths)
    }


def _declaration(name: str, op: Op) -> str:
    allowed = dtype_variables(op)
    devices = [
        f"{literal(device)}: {dtype_table({v: d for v, d in dtypes.items() if allowed.get(v, d) != d})}"
        for device, dtypes in op.devices.items()
    ]
    arguments = [literal(name), dtype_table(allowed), "{" + ", ".join(devices) + "}"]
    return bracketed(arguments + [literal(op.layouts)] * bool(op.layouts), "registry.declare(", ")")
