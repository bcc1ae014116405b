"""Photos to captions, a batch at a time."""

import contextlib
import ctypes
import itertools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gla.bundle.reader import Bundle, start_opening
from gla.core.results import Caption, DetectedObject, FailedCaption, Origin
from gla.core.search import Hypothesis, SearchOptions
from gla.errors import GlaError, PhotoError
from gla.photos.pixels import Photo, Pixels, is_file_object
from gla.runtime.backends import Stages, open_stages
from gla.runtime.batches import Batch, load_batches, run_on_batches
from gla.runtime.features import checked_features, without_padding
from gla.runtime.protocols import Encoded
from gla.runtime.settings import Settings

log = logging.getLogger("gla")


class BundleCaptioner:
    """`gla.Captioner`, less the default model."""

    def __init__(
        self, bundle: str | os.PathLike[str] | tuple[Bundle, Stages], settings: Settings
    ) -> None:
        if not isinstance(bundle, tuple):
            bundle = (opened := start_opening(bundle)), open_stages(opened, settings)
        self._bundle, stages = bundle
        self.fingerprint = self._bundle.manifest.fingerprint
        if untrained := self._bundle.manifest.untrained:
            log.warning("this bundle is untrained: its speed is real, but its captions are noise")
        self._stages: Stages | None = stages
        self.backend = replace(stages.backend, untrained=untrained)
        self._batch_size = stages.batch_size
        self._process, self._threads = os.getpid(), settings.thread_count
        _return_freed_memory()  # the copies of the weights that loading them took

    @overload
    def caption(self, photos: Photo, **options: Any) -> Caption: ...

    @overload
    def caption(self, photos: Iterable[Photo], **options: Any) -> list[Caption | FailedCaption]: ...

    def caption(
        self, photos: Photo | Iterable[Photo], **options: Any
    ) -> Caption | list[Caption | FailedCaption]:
        """Caption a list of paths, bytes, binary files, PIL images or uint8 arrays, in order.

        A photo that cannot be read gets a `FailedCaption`, and the rest are not affected. One
        photo outside a list gives one `Caption`, or raises `PhotoError`.

        Options, for which a model may have its own defaults:
            beam_size: hypotheses kept at each step, 1 to 16 (default 3).
            min_length: words before a caption may end (default 1).
            max_length: steps before it is cut off, at most 256 (default 20).
            length_penalty: order results by score / length ** length_penalty (default 0).
            n_best: the caption plus its alternatives (default: the whole beam).
            no_repeat_ngram_size: no run of this many words occurs twice (default 0, which is off).
            prefix: text that every caption starts with. The model must know its words.
            banned_words: a list of words that are never said. Those that the model lacks are
                ignored.
        """
        results = list(self.caption_iter(photos, **options))
        return _or_raise(results[0]) if _is_one_photo(photos) else results

    def caption_iter(
        self, photos: Photo | Iterable[Photo], **options: Any
    ) -> Iterator[Caption | FailedCaption]:
        """Like `caption`, but takes photos and yields results a batch at a time.

        It takes up to three batches before it yields one, so a program that waits for each answer
        before it sends the next photo should call `caption`. An error that `photos` raises comes
        after the results of the photos before it.
        """
        search = self.search_options(**options)
        self._open_stages()
        return self._stream([photos] if _is_one_photo(photos) else photos, search)  # type: ignore[arg-type, list-item]

    def caption_features(
        self, features: ArrayLike, mask: ArrayLike | None = None, **options: Any
    ) -> Caption | list[Caption | FailedCaption]:
        """Like `caption`, for features computed elsewhere: [F, D] for one photo, or [B, F, D].

        Row 0 is the whole scene and the rest are objects. `mask`, [F] or [B, F], is False for a
        row to ignore; None uses all. F and D are the bundle's, so pad a photo that has fewer
        objects and mask the padding. The results have no `objects`, and column i of their
        `attention` is row i.
        """
        search = self.search_options(**options)
        self._open_stages()
        rows, flags = checked_features(features, mask, self._bundle.manifest.decoder)
        if rows.ndim == 2:
            return _or_raise(next(self._decode(rows[None], flags[None], search)))
        return list(self._decode(rows, flags, search))

    def search_options(self, **options: Any) -> SearchOptions:
        """The search that these options give, with the model's defaults for the rest."""
        return search_options_of(self._bundle, options)

    def close(self) -> None:
        """Let go of the model. Batches in flight finish first."""
        stages, self._stages = self._stages, None
        if stages and os.getpid() == self._process:
            stages.close()
            del stages
            _return_freed_memory()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _refuse_fork(self) -> None:
        if os.getpid() != self._process:
            raise GlaError("a Captioner cannot be used across fork; make a new one in this process")

    def _open_stages(self) -> Stages:
        self._refuse_fork()
        if (stages := self._stages) is None:
            raise GlaError("this Captioner is closed")
        return stages

    def _stream(
        self, photos: Iterable[Photo], options: SearchOptions
    ) -> Iterator[Caption | FailedCaption]:
        def until_failure() -> Iterator[Photo]:
            try:
                for photo in photos:  # noqa: UP028 - `yield from` would close the caller's generator
                    yield photo
            except Exception as error:
                failures.append(error)

        failures: list[Exception] = []  # raised only after the photos that came before
        size, threads = self._bundle.manifest.image_size, self._threads
        batches = load_batches(until_failure(), size, self._batch_size, threads)
        results = run_on_batches(partial(self._search, options), batches, threads)
        with contextlib.closing(results):
            for batch, searched in results:
                outcomes = iter(searched)
                for name, file, photo in zip(batch.names, batch.files, batch.photos, strict=True):
                    if isinstance(photo, str):
                        yield FailedCaption(PhotoError(f"{name}: {photo}"))
                    elif isinstance(outcome := next(outcomes), str):
                        yield FailedCaption(PhotoError(f"{name}: {outcome}"))
                    else:
                        yield self._describe(photo, file, *outcome)
                self._refuse_fork()  # a child would wait for ever for threads that it lacks
        if failures:
            raise failures.pop()

    def _search(
        self, options: SearchOptions, batch: Batch, following: Batch | None
    ) -> list[tuple[Encoded, list[Hypothesis]] | str]:
        """Each readable photo's outputs and beam, or the cause of its failure."""
        if not (pixels := batch.pixels):
            return []
        upcoming = following.pixels if following and following.is_ready() else None
        stages = self._open_stages()
        with stages.turn():
            encoded = stages.encoder.encode(pixels, upcoming or None)
            beams = stages.decoder.search(encoded.features, encoded.mask, options)
            # A NaN score masks its object, so the decoder alone would not notice it.
            is_finite, each = _has_finite_scores(encoded), map(encoded.of, range(len(pixels)))
            return [
                (one, beam) if beam and is_finite[index] else self._not_finite(one)
                for index, (one, beam) in enumerate(zip(each, beams, strict=True))
            ]

    def _decode(
        self, features: NDArray[np.floating], mask: NDArray[np.bool_], options: SearchOptions
    ) -> Iterator[Caption | FailedCaption]:
        for start in range(0, len(features), self._batch_size):
            batch = slice(start, start + self._batch_size)
            rows, stages = without_padding(features[batch], mask[batch]), self._open_stages()
            with stages.turn():
                beams = stages.decoder.search(rows, mask[batch], options)
            for index, beam in enumerate(beams):
                is_finite = np.isfinite(rows[index]).all()
                if beam and is_finite:
                    attention = np.concatenate([hypothesis.attention for hypothesis in beam])
                    yield self._caption_of(beam, Origin(self.backend.untrained), attention)
                else:
                    cause = "overflow the decoder" if is_finite else "hold NaN or infinity"
                    yield FailedCaption(PhotoError(f"photo {start + index}: its features {cause}"))

    def _describe(
        self, photo: Pixels, file: tuple[str, int] | None, encoded: Encoded, beam: list[Hypothesis]
    ) -> Caption:
        width, height = size = photo.width, photo.height
        is_found = encoded.mask[1 : 1 + len(encoded.boxes)].tolist()
        parts = encoded.boxes, encoded.labels, encoded.scores
        detections = zip(*(part.tolist() for part in parts), strict=True)
        objects = tuple(
            DetectedObject(
                self._name_of(label), score, (x1 * width, y1 * height, x2 * width, y2 * height)
            )
            for (x1, y1, x2, y2), label, score in itertools.compress(detections, is_found)
        )
        attention = np.concatenate([hypothesis.attention for hypothesis in beam])  # [words, F]
        boxless = attention[:, 1 + len(is_found) :]
        attention[:, 0] += boxless.sum(axis=1)  # rows without a box count as the scene
        attention = attention.compress([True, *is_found], axis=1)
        origin = Origin(self.backend.untrained, size, *file or ())
        labels = [] if encoded.keywords is None else encoded.keywords.tolist()
        keywords = tuple(self._name_of(label) for label in labels if label >= 0)
        return self._caption_of(beam, origin, attention, objects, keywords, encoded.support)

    def _name_of(self, label: int) -> str:
        names = self._bundle.manifest.labels
        return names[label] if 0 <= label < len(names) else str(label)

    def _caption_of(
        self,
        beam: list[Hypothesis],
        origin: Origin,
        attention: NDArray[np.float32],  # of each hypothesis's words in turn
        objects: tuple[DetectedObject, ...] = (),
        keywords: tuple[str, ...] = (),
        support: NDArray[np.float32] | None = None,
    ) -> Caption:
        vocabulary, weights = self._bundle.vocabulary.words, self._bundle.manifest.confidence

        def caption(of: Hypothesis, end: int, alternatives: tuple[Caption, ...] = ()) -> Caption:
            words = tuple(map(vocabulary.__getitem__, of.tokens))
            return Caption(
                text=" ".join(words),
                words=words,
                tokens=of.tokens,
                score=of.score,
                cut_off=of.cut_off,
                objects=objects,
                attention=attention[end - len(words) : end],
                alternatives=alternatives,
                word_scores=of.word_scores,
                keywords=keywords,
                confidence=None if support is None else _confidence(weights, support, of),
                _origin=origin,
            )

        first_end, *ends = itertools.accumulate(len(hypothesis.tokens) for hypothesis in beam)
        return caption(beam[0], first_end, tuple(map(caption, beam[1:], ends)))

    def _not_finite(self, encoded: Encoded) -> str:
        is_finite = _has_finite_scores(encoded) and np.isfinite(encoded.features).all()
        stage = "decoder" if is_finite else "encoder"
        cause = f"the {stage} gave NaN or infinity"
        is_half = self.backend.precision == "fp16"
        return f"{cause}; it overflows fp16, so export in fp32" if is_half else cause


def _return_freed_memory() -> None:
    """glibc keeps it in the process's heap unless it is asked for it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))


def _has_finite_scores(encoded: Encoded) -> NDArray[np.bool_]:
    parts = (part for part in (encoded.scores, encoded.support) if part is not None)
    return np.asarray(np.all([np.isfinite(part).all(axis=-1) for part in parts], axis=0))


def _confidence(
    weights: Mapping[str, float], support: NDArray[np.float32], of: Hypothesis
) -> float:
    said = [0.0, *map(support.item, of.tokens)]
    logit = weights["bias"] + weights["best"] * max(said) + weights["worst"] * min(said)
    logit += weights["word_score"] * sum(of.word_scores) / max(len(of.tokens), 1)
    return (1 + math.tanh(logit / 2)) / 2  # the sigmoid, in a form that cannot overflow


def search_options_of(bundle: Bundle, given: Mapping[str, Any]) -> SearchOptions:
    """The given options over the bundle's own. Refuses what its model cannot honour."""
    options = SearchOptions.of(given, bundle.manifest.search_defaults)
    options.tokenised(bundle.vocabulary)
    return options


def _or_raise(result: Caption | FailedCaption) -> Caption:
    if isinstance(result, FailedCaption):
        raise result.error
    return result


def _is_one_photo(photos: object) -> bool:
    if isinstance(photos, np.ndarray):
        return photos.ndim != 4 and photos.dtype.kind not in "OU"
    if isinstance(photos, str | bytes | bytearray | memoryview) or is_file_object(photos):
        return True  # a file can be iterated too, by lines
    return not isinstance(photos, Iterable)
