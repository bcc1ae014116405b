import re

import pytest

from gla import GlaError
from gla.kernels.cuda.compiler import compile_kernels

pytestmark = pytest.mark.slow
ARCHITECTURES = [75, 80, 89, 90, 100, 120]
SMALLEST_SM_BYTES = 100 << 10  # of shared memory, from sm_80 on; a block also takes 1 KB


@pytest.fixture(scope="module", params=ARCHITECTURES)
def architecture(request):
    return request.param


@pytest.fixture(scope="module")
def compiled(architecture):
    return compile_kernels(f"sm_{architecture}")


@pytest.fixture(scope="module")
def kernels(compiled):
    """Each kernel's PTX, by name."""
    _, *parts = re.split(r"\.entry (gla_\w+)", compiled.ptx)
    assert len(parts) == 2 * 18
    return dict(zip(parts[::2], parts[1::2], strict=True))


def test_every_kernel_compiles_with_no_spill_and_no_warning(compiled, kernels):
    local_memory = re.findall(
        r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes", compiled.report
    )
    assert local_memory == [("0", "0", "0")] * len(kernels)
    assert "warning" not in compiled.report
    assert all(name.encode() in compiled.cubin for name in kernels)


def test_large_fp16_tiles_are_staged_and_two_fit_an_sm(architecture, compiled, kernels):
    for name, ptx in kernels.items():
        assert ("cp.async" in ptx) == (architecture >= 80 and name.endswith("fp16_many"))
    tiled = re.findall(
        r"_fp\d\d_\w+' for.*?(\d+) registers[^\n]*? (\d+) bytes smem", compiled.report, re.S
    )
    assert len(tiled) == 12
    for registers, shared in tiled if architecture >= 80 else ():
        assert int(registers) <= 128
        assert 2 * (int(shared) + 1024) <= SMALLEST_SM_BYTES


def test_small_tiles_have_one_barrier_and_layer_2_computes_no_attention(kernels):
    for name, ptx in kernels.items():
        if name.endswith("_few"):
            assert ptx.count("bar.sync") == 1
        if "attention_lstm" in name:
            assert "shfl" not in ptx  # which a score's sum would need


def test_from_sm_90_on_only_prefetches_come_before_the_wait(architecture, kernels):
    for name, ptx in kernels.items():
        before, wait, _ = ptx.partition("griddepcontrol.wait")
        assert bool(wait) == (architecture >= 90)
        if wait:
            assert not re.search(r"\b(ld|st|atom|red)\.(?!param|const)|cp\.async|\bret;", before)
            assert ("prefetch" in before) == ("attention_lstm" in name or "vocabulary" in name)
            assert "ld.global.nc" not in ptx  # that cache may hold what was there before the wait


def test_a_failure_carries_the_compilers_log():
    with pytest.raises(GlaError, match=r"sm_1: .*arch"):
        compile_kernels("sm_1")
