"""Random decoders, photos and search options for hypothesis."""

from dataclasses import replace

from hypothesis import strategies

from gla.core.search import SearchOptions
from tests.support.tiny import make_decoder, make_features


@strategies.composite
def decoding_cases(draw, widest, most_words, most_photos, most_steps):
    """(decoder, vocabulary), (features, mask) and options."""
    width, seed = strategies.integers(1, widest), draw(strategies.integers(0, 999))
    feature_width = draw(width)
    model = make_decoder(
        seed,
        words=draw(strategies.integers(1, most_words)),
        feature_width=feature_width,
        widths=(draw(width), draw(width), draw(width), draw(width | strategies.none())),
        attends_to=draw(strategies.sampled_from(["all", "all", "global", "local"])),
        image_in_candidate=draw(strategies.booleans()),
    )
    count, rows = draw(strategies.integers(1, most_photos)), draw(strategies.integers(1, 12))
    steps = draw(strategies.integers(1, most_steps))
    options = SearchOptions(
        draw(strategies.integers(1, 16)), draw(strategies.integers(0, steps)), steps
    )
    words = model[1].words[3:]
    if len(words) >= 2 * steps and draw(strategies.booleans()):
        half = len(words) // 2
        options = replace(
            options,
            no_repeat_ngram_size=draw(strategies.integers(0, 3)),
            prefix=" ".join(
                draw(strategies.lists(strategies.sampled_from(words[half:]), max_size=steps // 2))
            ),
            banned_words=draw(strategies.lists(strategies.sampled_from(words[:half]))),
        )
    return model, make_features(seed, count, feature_width, rows), options
