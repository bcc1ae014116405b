"""The fused encoder's C++ under sanitizers, for Arm, and on emulated AVX-512 and VNNI."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gla.bundle.manifest import FUSED_LAYERS
from gla.export.fused.network_file import write_network
from gla.export.fused.operations import Kind
from gla.kernels.cpu.network import FusedNetwork
from tests.support.fused import fused_bundle, normal, random_inputs, random_step
from tests.support.stored import ROOT

pytestmark = pytest.mark.slow
HERE, CPU = Path(__file__).parent, ROOT / "gla" / "kernels" / "cpu"
SHARED = ["network.cpp", "network_file.cpp", "team.cpp", "isa.cpp", "../core/model.cpp"]
EMULATED = {"avx512", "avx512_vnni", "avx2_vnni"} if platform.machine() == "x86_64" else set()


def build(folder, compiler, *flags, emulated=()):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    command = [compiler, "-std=c++17", "-Wall", "-Wextra", "-Werror", "-pthread", *flags]
    command += ["-ffp-contract=off", "-Wno-psabi", f"-I{CPU}", f"-I{CPU.parent}"]
    shared = [HERE / "network_main.cpp", *(CPU / name for name in SHARED)]
    (folder / "all.cpp").write_text("".join(f'#include "{source}"\n' for source in shared))
    for source in CPU.glob("isa_*.cpp"):
        text = source.read_text()
        if source.stem.removeprefix("isa_") in emulated:
            text = re.sub(r'#pragma GCC target.*|asm\("" : "\+v".*', "", text)
            text = text.replace("<immintrin.h>", f'"{HERE}/emulated/immintrin.h"')
        (folder / source.name).write_text(text)
    command += ["-DGLA_EMULATED"] if emulated else []
    subprocess.run([*command, *folder.glob("*.cpp"), "-o", folder / "network"], check=True)
    return folder / "network"


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    flags = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
    return build(tmp_path_factory.mktemp("sanitized"), "g++", *flags, emulated=EMULATED)


def write_steps(folder, seeds, most):
    """Each network's file, with its kind and its inputs."""
    cases = {}
    for kind in list(Kind)[: Kind.INPUT]:
        for seed in range(seeds):
            random, path = np.random.default_rng(seed), folder / f"{kind.name}-{seed}"
            operations = random_step(random, kind, most)
            write_network(path, operations, [operations[-1].whole])
            cases[path] = kind, random_inputs(random, operations)
    return cases


def run(command, cases):
    """Checks each result against the extension's, and returns the instruction sets that ran."""
    for path, (_, inputs) in cases.items():
        Path(f"{path}.in").write_bytes(b"".join(matrix.tobytes() for matrix in inputs))
    subprocess.run([*command, *cases], check=True)
    names = set()
    for path, (kind, inputs) in cases.items():
        expected = FusedNetwork(path).run([inputs], 1)[0][0].ravel()
        for result in set(path.parent.glob(f"{path.name}.*")) - {Path(f"{path}.in")}:
            error = np.abs(np.fromfile(result, np.float32) - expected)
            # A float's last bit can move an input to the next level, and so change its row.
            assert np.quantile(error, 0.9 if kind == Kind.INT8_PRODUCT else 1) < 1e-4, result
            assert error.max() < 0.05, result
            names.add(result.suffix[1:])
    return names


def test_every_instruction_set_agrees_with_no_memory_fault(sanitized, tmp_path):
    names = run([sanitized], write_steps(tmp_path, 4, 20))
    assert names >= {"portable", *(f"emulated-{name}".replace("_", "-") for name in EMULATED)}
    for plain in tmp_path.glob("*avx512"):  # they differ only in how they sum integers
        assert plain.read_bytes() == Path(f"{plain}-vnni").read_bytes()


def test_a_damaged_file_is_refused_or_stays_within_its_memory(sanitized, tmp_path):
    refused = subprocess.check_output([sanitized, "--damage", *write_steps(tmp_path, 1, 2)])
    assert min(map(int, refused.split())) > 100


def test_threads_do_not_race_in_a_whole_encoder(tmp_path):
    program = build(tmp_path, "g++", "-fsanitize=thread")
    layers = fused_bundle(tmp_path / "bundle") / FUSED_LAYERS
    random = np.random.default_rng(0)
    inputs = [normal(random, *shape) for shape in FusedNetwork(layers).input_shapes]
    Path(f"{layers}.in").write_bytes(b"".join(matrix.tobytes() for matrix in inputs))
    # ThreadSanitizer cannot map its memory under the address randomisation of newer kernels.
    subprocess.run(["setarch", platform.machine(), "-R", program, layers], check=True)
    assert np.fromfile(f"{layers}.portable", np.float32).any()


def test_the_arm_build_agrees(tmp_path):
    if not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-aarch64")
    program = build(tmp_path, "aarch64-linux-gnu-g++", "-static")
    assert run(["qemu-aarch64", program], write_steps(tmp_path, 2, 20)) == {"portable"}
