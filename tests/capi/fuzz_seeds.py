"""Writes the smallest valid inputs of fuzz_bundle.cpp into the folder that is named."""

import json
import struct
import sys
from dataclasses import asdict
from pathlib import Path

from safetensors.numpy import save

from gla.bundle.manifest import CONFIDENCE_TERMS, CONTENTS, GPU_ENCODER
from gla.core.folded import MATRIX_TYPES, DecoderShape
from gla.version import PREPROCESSING
from tests.capi.bundles import random_weights


def write_seeds(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for version, precision, shape in [
        (1, "fp32", DecoderShape(3, 2, 1, 1, 1, 1, 1, "all")),
        (1, "fp16", DecoderShape(4, 1, 2, 1, 2, 1, 0, "local")),
        (4, "int8", DecoderShape(5, 3, 3, 2, 1, 2, 2, "global")),
    ]:
        manifest = {
            "format_version": version,
            "weight_layout": 1,
            "image_size": 1,
            "preprocessing": PREPROCESSING,
            "precision": precision,
            "decoder": asdict(shape),
            "labels": ["a", "b"],
            "files": dict.fromkeys(CONTENTS + (GPU_ENCODER,) * (version > 1), ""),
            "untrained": False,
            "search_defaults": {"no_repeat_ngram_size": 1, "prefix": "C", "banned_words": ["d"]},
            "confidence": dict.fromkeys(CONFIDENCE_TERMS, 1) if version > 3 else {},
        }
        vocabulary = {"words": list("abcde"[: shape.words]), "start": 0, "end": 1, "banned": [0]}
        texts = [json.dumps(part, separators=",:").encode() for part in (manifest, vocabulary)]
        file = save(random_weights(shape, MATRIX_TYPES[precision]))
        end = 8 + struct.unpack("<Q", file[:8])[0]
        (folder / f"{precision}-whole").write_bytes(b"\0".join([*texts, b"", file]))
        (folder / f"{precision}-split").write_bytes(b"\0".join([*texts, file[8:end], file[end:]]))


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
