"""Random decoders, photos and search options for hypothesis."""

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
    return model, make_features(seed, count, feature_width, rows), options
