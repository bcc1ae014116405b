"""The scores of gla-bench quality, against each kind of truth, as a report."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from gla.benchmarks.quality import truthfulness
from gla.benchmarks.quality.metrics import Estimate, score
from gla.benchmarks.quality.scoring import INTERVALS, TERMS, Candidate, Candidates
from gla.benchmarks.reports.report import Column, Report, Table
from gla.core.results import Backend
from gla.datasets import CaptionedImage
from gla.datasets.coco import Instances

_COLUMNS = (
    Column("metric", "{metric}", is_text=True),
    Column("score", "{score:.1f}"),
    Column("95% interval", "{range[0]:.1f} - {range[1]:.1f}"),
)


class Outcome(NamedTuple):
    estimates: list[Estimate]
    claim: str  # for the headline, with the scores as its fields
    by_photo: dict[str, Sequence[Any]]  # what --json adds to each caption


Scorer: TypeAlias = Callable[[Sequence[CaptionedImage], Sequence[Candidate]], Outcome]


def score_captions(
    objects: truthfulness.Objects | None,
    images: Sequence[CaptionedImage],
    candidates: Sequence[Candidate],
) -> Outcome:
    references, captions = [image.texts for image in images], [c.caption for c in candidates]
    (scored,) = score(references, [captions])
    claim, by_photo = "the captions score {CIDEr:.1f} CIDEr", {"CIDEr": scored.cider.tolist()}
    if not objects:
        return Outcome([scored], claim, by_photo)
    by_photo["invented"] = [
        truthfulness.invented_objects(objects, caption, texts)
        for caption, texts in zip(captions, references, strict=True)
    ]
    estimates = [scored, truthfulness.object_scores(references, captions, objects)]
    return Outcome(estimates, claim + ", and {invents:.1f}% of them invent an object", by_photo)


def score_subjects(images: Sequence[CaptionedImage], candidates: Sequence[Candidate]) -> Outcome:
    names = [image.texts for image in images]
    estimate = truthfulness.subject_scores(names, *zip(*candidates, strict=True))
    return Outcome([estimate], "{subject in caption:.1f}% of the captions name the subject", {})


def score_keywords(
    instances: Instances, images: Sequence[CaptionedImage], candidates: Sequence[Candidate]
) -> Outcome:
    names, kinds = instances.label_names, (instances.boxes, instances.crowds)
    present = [{names[box.label] for kind in kinds for box in kind.get(i.id, [])} for i in images]
    keywords = [candidate.keywords for candidate in candidates]
    estimate = truthfulness.keyword_scores(present, keywords, names[1:])  # without the background
    claim = "{keyword precision:.1f}% of the keywords that name a class are right"
    return Outcome([estimate], claim, {})


def quality_report(
    images: Sequence[CaptionedImage], candidates: Candidates, scorer: Scorer, run: dict[str, Any]
) -> Report:
    """Like COCO's own evaluation, this scores the images that have a candidate."""
    chosen = [image for image in images if image.id in candidates.captions]
    captions = [candidates.captions[image.id] for image in chosen]
    estimates, claim, by_photo = scorer(chosen, captions)
    scores = {name: value for each in estimates for name, value in each.scores().items()}
    intervals = {name: value for each in estimates for name, value in each.intervals().items()}
    result = run | {
        "photos": len(chosen),
        "scores": scores,
        "intervals": intervals,
        "failures": list(candidates.failures),
        "captions": [
            {"image_id": image.id, **caption._asdict(), **{k: v[i] for k, v in by_photo.items()}}
            for i, (image, caption) in enumerate(zip(chosen, captions, strict=True))
        ],
    }
    rows = [{"metric": name, "score": scores[name], "range": intervals[name]} for name in scores]
    notes = [f"Not scored: {failure}" for failure in candidates.failures]
    if len(chosen) < len(images):
        notes.append(f"Only {len(chosen):,} of the {len(images):,} referenced photos are scored.")
    if len(chosen) == 1 and "CIDEr" in scores:
        notes.append("CIDEr weighs a word by its rarity among the photos, so one photo scores 0.")
    source = ""
    if backend := run.get("backend"):
        source = f"Captioned at beam {run['search']['beam_size']} by {Backend(**backend)}. "
        if backend["untrained"]:
            notes.append("The bundle is untrained, so these scores mean nothing.")
    terms = {name: text for name, text in truthfulness.TERMS.items() if name in scores}
    return Report(
        title="Caption quality",
        headline=f"On {len(chosen):,} photos, {claim.format_map(scores)}.",
        method=f"{source}{INTERVALS}",
        result=result,
        tables=[Table("Scores", _COLUMNS, rows)],
        notes=notes,
        terms=(TERMS if "CIDEr" in scores else {}) | terms,
    )
