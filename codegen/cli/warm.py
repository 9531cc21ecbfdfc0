"""`opsmith warm`: makes calls now, so that their kernels are in the disk cache when a program needs them."""

import itertools
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import click
import numpy as np

from ..passes import GradientOp
from ..project import Project
from ..project_files import ProjectError
from ..render.package import function_names
from ..runtime import cache
from ..runtime.wording import counted
from ..spec.model import Op
from ..testing.sampling import Sampler
from ..testing.variants import Variant
from .calls import parse_call
from .targets import Function, find_function, or_built_in, project_ops

_POINTS = 200_000


@dataclass(frozen=True)
class Job:
    title: str
    run: Callable[[], object]


def compile_all(jobs: Sequence[Job]) -> None:
    bar = click.progressbar(
        jobs, label="Compiling", show_pos=True, item_show_func=lambda job: job.title if job else None
    )
    with bar:
        for job in bar:
            try:
                job.run()
            except (TypeError, ValueError, IndexError) as error:
                raise ProjectError(f"{job.title}: {error}") from None
    if (folder := cache.directory()) is None or (jobs and not any(folder.glob("*"))):
        raise ProjectError(f"cannot write to {folder or '~/.cache'}: set OPSMITH_CACHE_DIR to another folder")
    click.echo(f"The kernels of {counted(len(jobs), 'call', 'calls')} are in {folder}.")


def _uploader(device: str) -> Callable[[np.ndarray], Any]:
    if device == "cpu":
        return np.asarray
    from ..testing import cuda

    if (target := cuda.device_target()) is None:
        raise ProjectError("there is no GPU to compile for, or the `cuda` extra is not installed")
    return target.upload


def listed_jobs(project: Project, lines: Iterable[str], device: str) -> list[Job]:
    upload = _uploader(device)

    def run(line: str) -> None:
        name, *words = shlex.split(line)
        parse_call(find_function(project, name), words).bound(upload)()

    calls = dict.fromkeys(
        line.strip() for line in lines if line.strip() and not line.lstrip().startswith("#")
    )
    return [Job(line.split()[0], partial(run, line)) for line in calls]


def sampled_jobs(project: Project, names: Sequence[str], dtypes: Collection[str], device: str) -> list[Job]:
    upload = _uploader(device)
    names = names or [name for op in project_ops(or_built_in(project)) for name in function_names(op)]
    functions = [find_function(project, name) for name in names]
    jobs = [
        Job(f"{function.name} {variant}", partial(_run_sample, function, variant, upload))
        for function in functions
        if device in function.op.devices
        for variant in _variants(function, dtypes, device)
    ]
    if not jobs:
        raise ProjectError(f"none of these ops has {' or '.join(dtypes) or 'any'} kernels for {device}")
    return jobs


def _variants(function: Function, dtypes: Collection[str], device: str) -> Iterator[Variant]:
    """Each dtype, layout and rank: with the defaults, and with each flag and optional input changed alone."""
    op, forward = function.op, function.forward
    free = {v.name: op.devices[device].get(v.name, v.allowed) for v in op.dtypes if v.allowed}
    for position, (name, allowed) in enumerate(free.items()):
        chosen = tuple(dtype for dtype in allowed if dtype in dtypes)
        free[name] = chosen if dtypes and (chosen or position == 0) else allowed
    flags = {a.name: a.choices or (False, True) for a in op.attributes if a.type in ("choice", "bool")}
    defaults = {a.name: a.default for a in op.attributes if a.name in flags and a.default is not None}
    changes: list[Mapping[str, Any]] = [
        {n: v} for n, values in flags.items() for v in values if v != defaults.get(n)
    ]
    base = {name: values[0] for name, values in flags.items()} | defaults
    layouts = [{"layout": names[0]} for names in op.layouts] or [{}]
    ranks = list(dict.fromkeys(instance.rank for instance in op.instances))
    forms = itertools.product(layouts, ranks if len(ranks) > 1 else [None], itertools.product(*free.values()))
    for layout, rank, chosen in forms:
        plain = Variant(dict(zip(free, chosen, strict=True)), {**layout, **base}, (), rank)
        yield plain
        yield from (replace(plain, attributes={**plain.attributes, **change}) for change in changes)
        yield from (replace(plain, given=(a.name,)) for a in forward.inputs if a.optional)


def _run_sample(function: Function, variant: Variant, upload: Callable[[np.ndarray], Any]) -> None:
    forward: Op = function.forward
    defaults = {a.name: a.default for a in forward.attributes if not a.required and a.type != "axis"}
    sampler = Sampler(forward, replace(variant, attributes=defaults | dict(variant.attributes)))
    if (sample := sampler.sample("small", "normal", _POINTS)) is None:
        raise ProjectError(f"found no valid sizes for `{function.name}`: list its calls with --calls")
    arguments = {name: upload(array) for name, array in sample.call.inputs.items()} | dict(
        sample.call.attributes
    )
    if isinstance(op := function.op, GradientOp):
        outputs = {
            name: upload(np.zeros(e.value.shape, sampler.dtypes[name])) for name, e in sample.expected.items()
        }
        arguments[op.inputs[0].name] = outputs[forward.outputs[0].name]
        if op.saved:  # as `vjp` calls it
            function.generated(**arguments, **{name: outputs[name] for name in op.saved})
    function.generated(**arguments)
    if upload is np.asarray:  # a small call leaves the worker threads' loop uncompiled
        package = function.generated.__module__.rpartition("._ops.")[0]
        import_module("._runtime.cpu.launching.launcher", package).worker_loop()
