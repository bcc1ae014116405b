"""What a parity check found, in the form that manifests and `gla-bench parity` store."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from gla.parity.limits import fault
from gla.parity.tally import Check, Tally, describe_fault, faults_among


@dataclass(kw_only=True)
class Report:
    checks: list[Check] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)  # for each encoder and decoder pair
    changed: list[dict[str, str]] = field(default_factory=list)  # the captions that differ
    warnings: list[str] = field(default_factory=list)
    not_run: list[dict[str, str]] = field(default_factory=list)
    unreadable: list[dict[str, str]] = field(default_factory=list)

    def add(self, tallies: Iterable[Tally]) -> None:
        self.checks += [check for tally in tallies for check in tally.checks()]

    @property
    def faults(self) -> list[Check]:
        return faults_among(self.checks)

    def raise_on_fault(self) -> None:
        for first in self.faults:
            raise fault(first["stage"], describe_fault(first))

    def for_manifest(self) -> list[dict[str, Any]]:
        """A row for each encoder; the first has the checks. They name no photo of the user's."""
        merged: dict[str, dict[str, Any]] = {}
        for row in self.rows:
            kept = {name: value for name, value in row.items() if name != "decoder"}
            merged.setdefault(row["encoder"], kept | {"decoders": []})
            merged[row["encoder"]]["decoders"].append(row["decoder"])
        first, *others = merged.values()
        results = [
            {n: value for n, value in check.items() if n != "where"} for check in self.checks
        ]
        first |= {"results": results, "warnings": self.warnings, "not_run": self.not_run}
        return [first, *others]
