import re

import pytest

from gla import GlaError
from gla.kernels.cuda.compiler import compile_kernels


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_89", "sm_90"])
def test_every_kernel_compiles_with_no_spill_and_no_warning(architecture):
    cubin, report, _ = compile_kernels(architecture)
    kernels = re.findall(rf"entry function '(gla_\w+)' for '{architecture}'", report)
    local_memory = re.findall(
        r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes", report
    )
    assert len(kernels) == 18
    assert local_memory == [("0", "0", "0")] * 18
    assert "warning" not in report
    assert all(kernel.encode() in cubin for kernel in kernels)


def test_a_failure_carries_the_compilers_log():
    with pytest.raises(GlaError, match=r"sm_1: .*arch"):
        compile_kernels("sm_1")
