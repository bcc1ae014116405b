"""Every object that a near-tie inside the detector could lead to, for the parity gate.

Keeping one proposal and not its neighbour can change an object altogether, so close arithmetic
does not imply close objects. Each selection is followed here with three answers in place of two:
a box is certainly kept, certainly dropped, or open because a comparison is within `tolerance`.
That applies to logits, scores and overlaps as they are, and to lengths in boxes.UNIT.
All of it is for one photo.
"""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gla.model.encoders.frcnn.boxes import ABSENT, extent, overlapping
from gla.model.encoders.frcnn.pooling import RoiPooling, Sampling
from gla.model.encoders.frcnn.stages import SMALLEST_DETECTION, Detected, Detections, Proposals

# Boxes ranked lower than these are taken as certainly dropped, which bounds time and memory.
CANDIDATE_FACTOR = 2
MOST_BOXES = 4000
NUDGES = 9  # tried along each axis


def of_proposals(
    stage: Proposals, logits: Sequence[Tensor], deltas: Sequence[Tensor], tolerance: float
) -> tuple[Tensor, Tensor]:
    """Possible proposals [R, 4], and which of them [R] are certain."""
    count = stage.config.candidates
    boxes, scores = (t[0] for t in stage.candidates(logits, deltas, CANDIDATE_FACTOR * count))
    ranked = functional.pad(scores, (0, count + 1), value=ABSENT)
    last_in, first_out = ranked[:, count - 1, None], ranked[:, count, None]
    room = extent(boxes, stage.frame) - stage.smallest
    possible = (scores > ABSENT) & (scores >= last_in - tolerance) & (room >= -tolerance)
    certain = (scores > first_out + tolerance) & (room >= tolerance)

    boxes = boxes.clamp(0, stage.frame)
    kept, certain = _survivors(
        boxes, scores, possible, certain, stage.config.proposals, stage.overlap, tolerance
    )
    return boxes.flatten(0, 1)[kept], certain


def of_sampling(
    pooling: RoiPooling, boxes: Tensor, certain: Tensor, tolerance: float
) -> tuple[Tensor, Tensor, Sampling]:
    """Each box once for every way to pool it: boxes [1, R, 4], certainty [R], and the ways."""
    steps = torch.linspace(-tolerance, tolerance, NUDGES).tolist()
    nudges = torch.tensor([(x, y, 0, 0) for x, y in itertools.product(steps, steps)])
    nudged = boxes + nudges[:, None]  # [NUDGES², P, 4]
    nudged[..., :2] = nudged[..., :2].minimum(nudged[..., 2:])
    levels, inside = pooling.decide(nudged)
    index = torch.arange(len(boxes)).expand_as(levels)
    ways = torch.stack([index, levels, *inside.sum(2).unbind(-1)], dim=-1).flatten(0, 1)
    ways = ways.unique(dim=0)  # [R, 4] box, level, and samples inside along x and y
    index = ways[:, 0]
    certain = certain[index] & (index.bincount()[index] == 1)
    inside = torch.arange(inside.shape[2])[:, None] < ways[:, None, 2:]
    return boxes[None, index], certain, Sampling(ways[None, :, 1], inside[None])


def of_detections(
    stage: Detections,
    logits: Tensor,
    deltas: Tensor,
    proposals: Tensor,
    certain: Tensor,
    tolerance: float,
) -> tuple[Detected, Tensor]:
    """Possible objects, with one axis [R] in place of [B, n], and which of them are certain."""
    boxes, scores = (t[0] for t in stage.candidates(logits, deltas, proposals))
    room = extent(boxes, stage.frame) - SMALLEST_DETECTION
    lead = scores - stage.config.score_threshold
    possible = (room >= -tolerance) & (lead > -tolerance)
    certain = certain & (room >= tolerance) & (lead > tolerance)

    boxes = boxes.clamp(0, stage.frame)
    kept, certain = _survivors(
        boxes, scores, possible, certain, stage.config.objects, stage.overlap, tolerance
    )
    group, proposal = torch.unravel_index(kept, scores.shape)
    return Detected(boxes[group, proposal], 1 + group, scores[group, proposal], proposal), certain


def _survivors(
    boxes: Tensor,
    scores: Tensor,
    possible: Tensor,
    certain: Tensor,
    count: int,
    share: float,
    tolerance: float,
) -> tuple[Tensor, Tensor]:
    """`boxes.suppress` on [G, N] boxes that may or must exist.

    Gives the flat indices of those that may survive, and which of these must.
    """
    best = scores.masked_fill(~possible, ABSENT).flatten()
    index = best.topk(min(int(possible.sum()), MOST_BOXES)).indices
    group = index // scores.shape[1]
    boxes, scores = boxes.flatten(0, 1)[index], best[index]
    exists = certain.flatten()[index]

    # In each [R, R] table, the entry (i, j) is about what j does to i.
    lead = scores - scores[:, None]
    outranks = lead > tolerance
    may_outrank = (lead >= -tolerance).fill_diagonal_(False)
    same_group = group == group[:, None]
    suppresses = outranks & same_group & overlapping(boxes, share + tolerance)
    may_suppress = may_outrank & same_group & overlapping(boxes, share - tolerance)

    must, may = torch.zeros_like(exists), torch.ones_like(exists)
    while True:
        now_must = exists & ~may_suppress[:, may].any(1)
        if now_must.equal(must):
            break
        must, may = now_must, ~suppresses[:, now_must].any(1)
    within_count = may & (outranks[:, must].sum(1) < count)
    must &= may_outrank[:, may].sum(1) < count
    return index[within_count], must[within_count]
