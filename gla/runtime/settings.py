"""How a Captioner is to run."""

import re
from dataclasses import dataclass

from gla.core.cpus import allowed_cpus
from gla.core.search import check_count
from gla.errors import OptionError

CPU_ENCODERS = ("cpu", "fused", "onnx-cpu")  # the first chooses between the others
ENCODERS = ("auto", "tensorrt", "onnx-cuda", *CPU_ENCODERS)
DECODERS = ("auto", "fused", "onnx")
CPU_BATCH, GPU_BATCH, MAX_BATCH = 4, 32, 256


def check_device(device: str) -> str:
    if not isinstance(device, str) or not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise OptionError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}")
    return device


@dataclass(frozen=True)
class Settings:
    device: str = "auto"
    encoder: str = "auto"
    decoder: str = "auto"
    batch_size: int | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        check_device(self.device)
        for name, value, known in (
            ("encoder", self.encoder, ENCODERS),
            ("decoder", self.decoder, DECODERS),
        ):
            if value not in known:
                raise OptionError(f"{name} must be one of {', '.join(known)}, not {value!r}")
        if self.needs_gpu and not self.may_use_gpu:
            raise OptionError(
                f"device {self.device}, encoder {self.encoder} and decoder {self.decoder} do not "
                "go together: a GPU encoder needs a GPU, and the onnx decoder runs on the CPU"
            )
        if self.batch_size is not None:
            check_count("batch_size", self.batch_size, 1, MAX_BATCH)
        if self.threads is not None:
            check_count("threads", self.threads, 1, 1024)

    @property
    def thread_count(self) -> int:
        # More threads than CPUs would only spin while they wait for each other.
        allowed = allowed_cpus()
        return min(int(self.threads or allowed), allowed)

    @property
    def needs_gpu(self) -> bool:
        return self.device.startswith("cuda") or self.encoder in ("tensorrt", "onnx-cuda")

    @property
    def may_use_gpu(self) -> bool:
        return self.device != "cpu" and self.decoder != "onnx"

    @property
    def gpu_index(self) -> int:
        return int(self.device.partition(":")[2] or 0)
