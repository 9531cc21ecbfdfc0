"""Works out the parts of a signature that a generated module leaves unsaid."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from .axes import parse
from .signature import Instance, Signature


def signature(
    name: str,
    *,
    instances: Sequence[Instance],
    layouts: Sequence[Sequence[str]] = (),
    kinds: Mapping[str, Sequence[str]] | None = None,
    **fields: Any,
) -> Signature:
    """`layouts` lists each one's aliases. Each instance stands for one of every combination of `kinds`."""
    defaults = {instance.rank: instance.axes for instance in reversed(instances)}
    ordered = [replace(i, orders=i.orders or orders(i.axes, defaults[i.rank])) for i in instances]
    aliases = {alias: names[0] for names in layouts for alias in names}
    return Signature(name, instances=_of_kinds(ordered, kinds or {}), layouts=aliases, **fields)


def gradient_signature(
    forward: Signature,
    *,
    instances: Sequence[Instance],
    kinds: Mapping[str, Sequence[str]] | None = None,
    **fields: Any,
) -> Signature:
    """Its layouts, the axes of its arguments and, unless it has fewer, its dtypes are the forward op's."""
    inherited: dict[str, Any] = {"dtypes": forward.dtypes, "wide": forward.wide, "layouts": forward.layouts}
    bare = Signature(f"{forward.name}_grad", instances=(), **(inherited | fields))
    like = {
        argument.name: argument.gradient_of or argument.name for argument in (*bare.inputs, *bare.outputs)
    }
    like[bare.inputs[0].name] = forward.outputs[0].name
    originals = {(instance.rank, instance.layout): instance for instance in forward.instances}

    def with_axes(instance: Instance) -> Instance:
        original = originals[instance.rank, instance.layout]
        return replace(
            instance,
            axes={name: original.axes[source] for name, source in like.items()},
            orders={name: original.orders[s] for name, s in like.items() if s in original.orders},
        )

    return replace(bare, instances=_of_kinds(list(map(with_axes, instances)), kinds or {}))


def orders(axes: Mapping[str, str], default: Mapping[str, str]) -> dict[str, tuple[int, ...]]:
    """`Instance.orders`, as far as the names of the axes tell them, from the default layout's."""
    pairs = {name: (parse(axes[name]), parse(default[name])) for name in axes if axes[name] != default[name]}
    return {name: tuple(map(old.index, new)) for name, (new, old) in pairs.items() if set(new) == set(old)}


def _of_kinds(instances: Sequence[Instance], kinds: Mapping[str, Sequence[str]]) -> list[Instance]:
    return [
        replace(
            instance,
            schedule="_".join([instance.schedule, *chosen]),
            kinds={**instance.kinds, **dict(zip(kinds, chosen, strict=True))},
        )
        for instance in instances
        for chosen in product(*kinds.values())
    ]
