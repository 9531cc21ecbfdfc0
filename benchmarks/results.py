"""What a run measured, and its JSON file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from .fingerprint import Fingerprint
from .libraries import OURS


@dataclass
class Result:
    family: str
    seconds: dict[str, float] = field(default_factory=dict)  # per call, by library
    bytes: int = 0  # what the work has to read and write at least
    flops: int = 0
    failures: dict[str, str] = field(default_factory=dict)  # by library
    expected: Fingerprint | None = None
    factors: dict[str, str] = field(default_factory=dict)  # what a report may group it by

    @property
    def fastest_peer(self) -> str | None:
        return min(self.seconds.keys() - {OURS}, key=self.seconds.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        """How many times as fast as the fastest peer Opsmith is."""
        peer = self.fastest_peer
        return self.seconds[peer] / self.seconds[OURS] if peer and OURS in self.seconds else None


@dataclass
class Limits:
    flops_per_second: float
    # (bytes read and written by one copy, bytes per second), in order of size
    copies: list[tuple[int, float]]

    def share(self, result: Result) -> tuple[float, str]:
        """Opsmith's share of the limit that it is nearer to, and that limit's name."""
        sizes, rates = zip(*self.copies, strict=True)
        copy = result.bytes / float(np.interp(np.log(max(result.bytes, 1)), np.log(sizes), rates))
        least, name = max((copy, "copy"), (result.flops / self.flops_per_second, "FMA"))
        return least / result.seconds[OURS], name


@dataclass
class Run:
    machine: str = ""
    limits: Limits | None = None
    results: dict[str, Result] = field(default_factory=dict)  # by the case's name
    side_by_side: bool = True  # False if the peers' figures come from an earlier run
    tables: dict[str, str] = field(default_factory=dict)  # of the figures that have no peer, by name

    def save(self, path: Path) -> None:
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps(asdict(self)), "utf-8")
        draft.replace(path)

    @staticmethod
    def read(path: Path) -> "Run":
        stored = json.loads(path.read_bytes())
        results = {name: Result(**result) for name, result in stored["results"].items()}
        return Run(**stored | {"limits": stored["limits"] and Limits(**stored["limits"]), "results": results})
