"""From files to ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from importlib import resources
from pathlib import Path

from ..errors import Report, SpecError, already_reported, refusal
from ..ir.program import Source
from . import limits
from .declarations import declare, function_names
from .declared import Spec
from .document import Mapping, Tree, read_documents
from .examples import read_case, read_example
from .forwarding import with_savers
from .instances import build_instances
from .model import Op
from .schema import validate
from .scope import Callee
from .signature import check_signature
from .text import Text


def load_specs(folder: Path) -> tuple[Op, ...]:
    """The ops of every `.yaml` and `.yml` file under `folder`, by name. Raises `SpecError`."""
    report = Report()
    try:
        return _build(_Library(_read_folder(folder, report), report, callable_built_ins=True), report)
    except SpecError as error:
        raise error.within(folder) from None


def load_text(text: str | bytes, path: str = "spec.yaml") -> tuple[Op, ...]:
    """The ops of one file's content, by name. Raises `SpecError`."""
    report = Report()
    return _build(_Library([(path, text)], report, callable_built_ins=True), report)


def spec_files(folder: Path) -> list[Path]:
    """Hidden files and folders are passed over: editors and archivers leave them."""
    found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if not path.is_dir()}
    return [
        path
        for name, path in sorted(found.items())
        if path.suffix.lower() in (".yaml", ".yml")
        and not any(part.startswith(".") for part in name.split("/"))
    ]


def _read_folder(folder: Path, report: Report) -> Iterator[tuple[str, bytes]]:
    for path in spec_files(folder):
        name = path.relative_to(folder).as_posix()
        try:
            with path.open("rb") as file:
                yield name, file.read(limits.FILE_BYTES + 1)
        except OSError as error:
            report.add(refusal(Source(name, 1, 1, ""), f"cannot read the file: {error.strerror}"))


@cache
def _built_ins() -> _Library:
    report = Report()
    folder = Path(str(resources.files("opsmith.specs")))
    return _Library(_read_folder(folder, report), report, callable_built_ins=False)


class _Library:
    """The declared specs of one project. Its own ops hide built-in ones of the same name."""

    def __init__(
        self, files: Iterable[tuple[str, bytes | str]], report: Report, *, callable_built_ins: bool
    ) -> None:
        self.specs: list[Spec] = []
        self._callees: dict[str, Callee] = {}
        self._claimed: dict[str, Text] = {}  # by lower-case name, since ops become files
        self._broken: set[str] = set()  # the ops whose declarations have errors
        self._callable_built_ins = callable_built_ins
        for path, content in files:
            with report.collecting():
                for document in read_documents(path, content, report):
                    self._add(document, report)

    def _add(self, document: Tree, report: Report) -> None:
        problems = Report()
        names: dict[str, int | None] = {}
        with problems.collecting():
            keys = validate(document, problems)
            with problems.collecting():
                names = function_names(keys)
                for function in [*names, *(f"{name}_grad" for name in names if keys.grad)]:
                    self._claim(function, keys.op)
            spec = declare(keys, problems)
            check_signature(spec)
            if names:
                self.specs.append(spec)
        if not problems.failed:
            self._callees.update({name: Callee(name, spec, rank, self) for name, rank in names.items()})
        elif isinstance(document, Mapping) and isinstance(name := document.under("op"), Text):
            self._broken.update(name.replace("{rank}", str(rank)) for rank in range(1, limits.RANK + 1))
        with report.collecting():
            problems.raise_if_failed()

    def _claim(self, function: str, where: Text) -> None:
        earlier = self._claimed.setdefault(function.lower(), where)
        if earlier is not where:
            source = earlier.source()
            raise where.error(
                f"there is already a function `{function}`", f"`{earlier}` is at {source.path}:{source.line}"
            )

    def find(self, name: str) -> Callee | None:
        if name in self._callees:
            return self._callees[name]
        if name in self._broken:
            raise already_reported()
        return _built_ins().find(name) if self._callable_built_ins else None

    def names(self) -> list[str]:
        return [*self._callees, *(_built_ins().names() if self._callable_built_ins else [])]


def _build(library: _Library, report: Report) -> tuple[Op, ...]:
    ops: list[Op] = []
    for spec in library.specs:
        with report.collecting(), limits.bounded(spec.keys.op, spec.keys.op.source()):
            ops += _ops(spec, library, report)
    report.raise_if_failed()
    maths = {name: spec.math for spec in library.specs for name in function_names(spec.keys)}
    return tuple(sorted(with_savers(ops, maths), key=lambda op: op.name))


def _ops(spec: Spec, library: _Library, report: Report) -> Iterator[Op]:
    keys = spec.keys
    examples, cases = [], []
    for example in [] if spec.broken else keys.examples:
        with report.collecting():
            examples.append(read_example(spec, example))
    for case in [] if spec.broken else keys.cases:
        with report.collecting():
            cases.append(read_case(spec, case))
    for name, rank in function_names(keys).items():
        ranks = [rank] if rank or not spec.ranks else spec.ranks
        doc, math = (str(text or "").strip() for text in (keys.doc, keys.math))
        yield Op(
            name=name,
            doc=doc.replace("{rank}", str(rank)) if rank else doc,
            source=keys.op.source(),
            math=math.replace("{rank}", str(rank)) if rank else math,
            dtypes=tuple(spec.dtypes.values()),
            devices=spec.devices,
            inputs=tuple(tensor.argument for tensor in spec.inputs.values()),
            attributes=tuple(declared.attribute for declared in spec.attributes.values()),
            outputs=tuple(tensor.argument for tensor in spec.outputs.values()),
            updates=spec.updates,
            layouts=tuple(layout.names for layout in spec.layouts if layout.names),
            instances=tuple(build_instances(name, spec, ranks, library)),
            grad=spec.grad,
            examples=tuple(example for its_rank, example in examples if its_rank in ranks),
            cases=tuple(case for its_rank, case in cases if its_rank in ranks),
        )
