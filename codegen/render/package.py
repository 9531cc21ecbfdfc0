"""Renders the files of a generated package, by their paths inside it."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import passes, runtime
from ..runtime.lazy import EXPORTS
from ..spec.model import Op
from .environment import bracketed, render
from .op import render_functions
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


def op_modules(functions: Sequence[Op]) -> dict[str, str]:
    """The modules of an op and its gradient. Each ends with a hash of all, which `runtime.loading` checks."""
    op, lowered = functions[0], list(map(lower_instances, functions))
    modules = {f"_ops/{op.name}.py": render_functions(functions, lowered)}
    programs = {name: p for instances in lowered for each in instances for name, p in each.programs.items()}
    for device in op.devices:
        text = back_end(device).render_module(op.name, programs, lowered[0][0].groups)
        modules[f"_{device}/{op.name}.py"] = text
    digest = hashlib.sha256("\0".join(modules.values()).encode()).hexdigest()[:12]
    return {name: f'{text}\n\n__edition__ = "{digest}"\n' for name, text in modules.items()}


def shared_files(ops: Sequence[Op]) -> dict[str, str]:
    """All but the ops' own modules."""
    modules = {op.name: function_names(op) for op in sorted(ops, key=lambda op: op.name)}
    exports = sorted([*(name for names in modules.values() for name in names), *EXPORTS])
    devices = sorted({device for op in ops for device in op.devices})
    declarations = [line for op in ops for line in _declarations(op)]
    families = sorted(set(re.findall(r"[ *](FLOATS|INTEGERS)[,)}]", "".join(declarations))))
    files = {
        "__init__.py": render("package.py.j2", modules=modules, exports=map(literal, exports)),
        "py.typed": "",
        "_registry.py": render("registry.py.j2", families=families, declarations=declarations),
        "_ops/__init__.py": '"""The public functions: a module for each op and its gradient."""\n',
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


def _declarations(op: Op) -> Iterator[str]:
    allowed = dtype_variables(op)
    devices = [
        f"{literal(device)}: {dtype_table({v: d for v, d in dtypes.items() if allowed.get(v, d) != d})}"
        for device, dtypes in op.devices.items()
    ]
    arguments = [literal(op.name), dtype_table(allowed), "{" + ", ".join(devices) + "}"]
    yield bracketed(arguments + [literal(op.layouts)] * bool(op.layouts), "registry.declare(", ")")
    if op.grad:
        kept = dtype_variables(passes.differentiable_part(op), of_gradient=True)
        arguments = [literal(op.name), *[dtype_table(kept)] * (kept != allowed)]
        yield bracketed(arguments, "registry.declare_gradient(", ")")
