"""How well libgla feeds a device, which is a stand-in that sleeps. These are not GPU timings.

The bundle has the tensor sizes of a real model, but its encoder and decoder compute almost nothing.
"""

import os
import shutil
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import numpy as np
from onnx import parser
from safetensors.numpy import save_file

from gla.bundle.manifest import ENCODER, PROBE
from gla.core.folded import DecoderShape
from tests.capi import bundles
from tests.capi.binding import BUILD, Captioner, call, call_options, ffi, library, photo_fields
from tests.capi.builds import compile_driver, compile_stand_in, run
from tests.support.pictures import pictures
from tests.support.stored import KEYWORD_BUNDLE

SIDE, ROWS, WIDTH, WORDS, OBJECTS = 224, 16, 1024, 10_000, 10
BATCH, BATCHES, PHOTO_US = 32, 60, 1000


def write_bundle(folder):
    outputs = {
        "features": ("float", ROWS, WIDTH),
        "mask": ("bool", ROWS),
        "boxes": ("float", OBJECTS, 4),
        "labels": ("int64", OBJECTS),
        "scores": ("float", OBJECTS),
        "keywords": ("int64", 8),
        "support": ("float", WORDS),
    }
    declared, nodes = [], ["batch = Shape <end = 1> (pixels)"]
    for name, (kind, *sides) in outputs.items():
        declared.append(f"{kind}[B, {', '.join(map(str, sides))}] {name}")
        nodes += [
            f"{name}_sides = Constant <value_ints = {sides}> ()",
            f"{name}_shape = Concat <axis = 0> (batch, {name}_sides)",
            f"{name} = ConstantOfShape <value = {kind}[1] {{1}}> ({name}_shape)",
        ]
    graph = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20]>
        encoder (uint8[B, {SIDE}, {SIDE}, 3] pixels) => ({", ".join(declared)})
        {{ {" ".join(nodes)} }}
    """)
    shutil.copytree(KEYWORD_BUNDLE, folder, ignore=shutil.ignore_patterns(PROBE))
    (folder / ENCODER).write_bytes(graph.SerializeToString())
    shape = DecoderShape(WORDS, ROWS, WIDTH, 4, 4, 4, 4, "all")
    save_file(bundles.random_weights(shape), folder / bundles.WEIGHTS)
    bundles.edit_vocabulary(folder, words=[f"w{number}" for number in range(WORDS)])
    bundles.edit_manifest(folder, decoder=asdict(shape), image_size=SIDE)


def cpu_seconds():
    return np.array([time.process_time(), time.thread_time()])


def measure(bundle):
    record, photos = Path(os.environ["STAND_IN_RECORD"]), pictures(BATCH, (SIDE, SIDE))
    fields = [photo_fields(photo) for photo in photos] * BATCHES
    array, results = ffi.new("gla_photo[]", fields), ffi.new("gla_results**")
    options, _ = call_options(beam_size=1, max_length=2)
    # With one thread, the caller's does all of the decoding.
    with Captioner(
        bundle, encoder="GLA_ENCODER_TENSORRT", batch_size=BATCH, threads=1
    ) as captioner:
        assert {result.status for result in captioner.caption(photos)} == {"GLA_OK"}
        record.write_text("")
        start = cpu_seconds()
        call(library().gla_caption_photos, captioner.handle, array, len(fields), options, results)
        total_ms, caller_ms = 1000 * (cpu_seconds() - start) / len(fields)
    library().gla_results_free(results[0])
    runs = np.loadtxt(record.read_text().replace("busy=", "").splitlines())  # [runs, 2]
    busy = np.diff(runs).sum() / np.ptp(runs)
    print(f"Not GPU timings: the device sleeps {PHOTO_US / 1000} ms a photo, at batch {BATCH}.")
    print(f"device busy: {busy:.1%}")
    print(f"CPU time for a photo, in taking its pixels: {caller_ms:.2f} ms")
    print(f"CPU time for the rest, with the stand-in's: {total_ms - caller_ms:.2f} ms")


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_bundle(folder / "bundle")
        environment = compile_driver(BUILD, folder) | compile_stand_in(BUILD, folder)
        environment |= {"GLA_CACHE_DIR": folder, "STAND_IN_PHOTO_US": PHOTO_US}
        command = [sys.executable, "-m", __spec__.name, folder / "bundle"]
        print(run(*command, **environment).stdout, end="")


if __name__ == "__main__":
    # The stand-ins are chosen as a process starts.
    measure(Path(sys.argv[1])) if sys.argv[1:] else main()
