"""What a parity check found, in the form that manifests and `gla-bench parity` store."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from gla.parity.limits import LIMITS, Bound, fault
from gla.parity.tally import DECODER_STAGES, QUANTITIES, Finding, Tally, earliest

Row: TypeAlias = dict[str, Any]
ALL_PHOTOS = "all photos"
_VERDICTS = ("fault", "near-tie", "rounding")
# The quantities behind each of a row's "largest_differences".
_LARGEST = {
    "pixels": ("pixels",),
    "objects": ("largest_objects",),
    "features": ("largest_features",),
    "attention": ("attention", "sweep_attention"),
    "log_probabilities": ("log_probabilities", "sweep_log_probabilities"),
    "near_tie": ("near_tie", "caption_near_tie"),
}


@dataclass
class Run:
    """What has been seen of one candidate."""

    encoder: str
    decoder: str
    precision: str
    decoder_precision: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    # Each photo's words: the reference's, and the candidate's.
    captions: dict[str, tuple[list[str], list[str]]] = field(default_factory=dict)
    excuses: dict[str, Finding] = field(default_factory=dict)

    def excuse(
        self, verdict: str, stage: str, photo: str, detail: str, token: int | None = None
    ) -> None:
        """Say why a photo's caption changed. The first reason stands, unless there is a fault."""
        self.excuses.setdefault(photo, Finding(verdict, stage, photo, detail, token))

    @property
    def bounds(self) -> list[Bound]:
        overall, decoder = LIMITS[self.precision], LIMITS[self.decoder_precision]
        bounds = [b for b in overall.bounds if QUANTITIES[b.quantity].stage not in DECODER_STAGES]
        bounds += [b for b in decoder.bounds if QUANTITIES[b.quantity].stage in DECODER_STAGES]
        return bounds

    def judge(self) -> tuple[Row, list[Finding]]:
        checks, faults = self.tally.judge(self.bounds)
        at_fault = {finding.photo for finding in faults}
        findings = faults + [f for photo, f in self.excuses.items() if photo not in at_fault]
        verdicts, values = Counter(finding.verdict for finding in findings), self.tally.values
        largest = {stage: values(*quantities) for stage, quantities in _LARGEST.items()}
        return {
            **self.names(),
            "precision": self.precision,
            **self.facts,
            "photos": len((self.captions.keys() | at_fault) - {ALL_PHOTOS}),
            "same_captions": sum(ours == theirs for ours, theirs in self.captions.values()),
            "object_near_ties": int(values("encoder_near_ties").sum()),
            "near_ties": verdicts["near-tie"],
            "rounding": verdicts["rounding"],
            "faults": verdicts["fault"],
            "objects": len(values("unmatched")),
            "unmatched_objects": int(values("unmatched").sum()),
            "largest_differences": {
                stage: float(found.max()) if math.isfinite(found.max()) else None
                for stage, found in largest.items()
                if found.size
            },
            "checks": checks,
        }, findings

    def names(self) -> Row:
        return {name: getattr(self, name) for name in ("encoder", "decoder", "decoder_precision")}

    def described(self, finding: Finding) -> Row:
        """With both captions, and the reference's word at which the photo diverges."""
        expected, found = self.captions.get(finding.photo, ([], []))
        token = finding.token
        if token is None:
            pairs = enumerate(itertools.zip_longest(expected, found))
            token = next((place for place, (ours, theirs) in pairs if ours != theirs), None)
        word = None if token is None else expected[token] if token < len(expected) else "(end)"
        captions = {"expected": " ".join(expected), "found": " ".join(found)}
        return self.names() | finding._asdict() | {"token": token, "word": word} | captions


class Report(NamedTuple):
    rows: list[Row]  # one for each candidate
    findings: list[Row]  # the photos that diverge: faults first, and those by stage
    unreadable: list[dict[str, str]]

    @classmethod
    def of(cls, runs: Sequence[Run], unreadable: list[dict[str, str]]) -> "Report":
        judged = [run.judge() for run in runs]
        findings = [(f, run) for run, (_, own) in zip(runs, judged, strict=True) for f in own]
        findings.sort(key=lambda pair: (_VERDICTS.index(pair[0].verdict), earliest(pair[0])))
        described = [run.described(finding) for finding, run in findings]
        return cls([row for row, _ in judged], described, unreadable)

    def raise_on_fault(self) -> None:
        """The verdict. The error names the first stage at fault."""
        if count := sum(row["faults"] for row in self.rows):
            first = self.findings[0]
            token = "" if first["token"] is None else " at token {token} ({word})"
            place = f"{{detail}}; in {{photo}}{token}, on {{encoder}} + {{decoder}}"
            raise fault(first["stage"], f"{place.format_map(first)} (faults: {count})")

    def by_encoder(self) -> list[Row]:
        """For the manifest of a bundle that has passed: one row for each encoder."""
        merged: dict[str, Row] = {}
        for row in self.rows:
            fresh = {"decoders": [], "checks": [], "limits": limits_of(row["precision"])}
            result = merged.setdefault(row["encoder"], row | fresh)
            result["largest_differences"] = largest = dict(result["largest_differences"])
            for stage, value in row["largest_differences"].items():
                largest[stage] = max(value, largest.get(stage, 0))
            name = row["decoder"]
            if name in result["decoders"]:
                name += f" in {row['decoder_precision']}"
            result["checks"] += [
                check | {"decoder": name} if check["stage"] in DECODER_STAGES else check
                for check in row["checks"]
                if check["stage"] in DECODER_STAGES or not result["decoders"]
            ]
            result["decoders"].append(name)
        return list(merged.values())


def limits_of(precision: str) -> dict[str, float]:
    limits = LIMITS[precision]
    first = {bound.quantity: bound.limit for bound in reversed(limits.bounds)}
    named = {name: getattr(limits, name) for name in _LARGEST if name != "pixels"}
    return {"pixels": first["pixels"], **named, "unmatched_objects": first["unmatched"]}
