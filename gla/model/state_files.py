"""State dicts as training scripts save them. Nothing in a file is ever imported or run."""

import logging
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from gla.errors import CheckpointError, one_line

log = logging.getLogger("gla")
Tensors = dict[str, Tensor]
# The entries under which scripts and frameworks keep the model beside their other state.
MODEL_ENTRIES = ("state_dict", "model_state_dict", "model_state", "model", "module", "net")
# A pickle calls functions of these to rebuild plain values, such as a best score or a date.
_VALUE_MODULES = ("collections", "datetime", "numpy")
_REMEDY = "save the weights alone, with torch.save(model.state_dict(), FILE)"


def read_state_dict(path: Path, entry: str | None = None) -> Tensors:
    """The file's weights, in their stored types, under the names that `tensors_in` gives."""
    return tensors_in(_load(path), str(path), entry)


def tensors_in(saved: object, source: str, entry: str | None = None) -> Tensors:
    """The weights in `saved`, or in its `entry`, without optimiser state or wrappers' prefixes.

    Other state dicts beside the model's keep their entry's name as a prefix, so that a fine-tuned
    encoder or an averaged copy is never dropped unseen.
    """
    if entry is not None:
        entries = list(map(str, saved)) if isinstance(saved, Mapping) else []
        if not isinstance(saved, Mapping) or entry not in saved:
            raise CheckpointError(f"{source} has no entry {entry!r}, only {first_few(entries)}")
        saved = saved[entry]
    if tensors := _flattened(saved):
        return tensors
    values = saved.values() if isinstance(saved, Mapping) else [saved]
    if any(isinstance(value, _Unloaded) and value.is_module for value in values):
        raise CheckpointError(
            f"{source} holds a whole pickled model, and loading that would run its code; "
            f"{_REMEDY}, or pass the model to gla.export.export"
        )
    raise CheckpointError(f"{source} holds no state dict; {_REMEDY}")


def as_float(name: str, tensor: Tensor) -> Tensor:
    """A copy in fp32 on the CPU, since a tensor may be mapped from a file that is overwritten."""
    is_float = tensor.is_floating_point() and tensor.element_size() > 1
    if not is_float or tensor.is_meta or tensor.layout != torch.strided:
        raise CheckpointError(
            f"{name} is not plain floating-point data ({tensor.dtype}, {tensor.layout}, on "
            f"{tensor.device}); export the model from before quantising or sharding"
        )
    if not tensor.isfinite().all():
        raise CheckpointError(f"{name} holds NaN or infinity; training diverged")
    return tensor.detach().to("cpu", torch.float32, copy=True)


def _flattened(saved: object) -> Tensors:
    if not isinstance(saved, Mapping) or "param_groups" in saved:
        return {}
    inner = {str(key): found for key, value in saved.items() if (found := _flattened(value))}
    inner = {key: found for key, found in inner.items() if any(t.ndim for t in found.values())}
    if model := next((key for key in MODEL_ENTRIES if key in inner), None):
        tensors = inner.pop(model)
        inner = {key: found for key, found in inner.items() if _has_matrix(found)}
    else:
        tensors = {str(key): value for key, value in saved.items() if isinstance(value, Tensor)}
        if inner and not _has_matrix(tensors):
            tensors = {}  # a loss or a random state, beside the state dicts
        tensors = _unwrapped(tensors)
    for key, found in inner.items():
        tensors |= {f"{key}.{name}": tensor for name, tensor in found.items()}
    return tensors


def _has_matrix(tensors: Tensors) -> bool:
    return any(tensor.ndim > 1 for tensor in tensors.values())


def _unwrapped(tensors: Tensors) -> Tensors:
    tensors = {without_compile_marks(name): tensor for name, tensor in tensors.items()}
    # Data parallelism wraps the whole model; a "module" anywhere else is the user's own name.
    while tensors and all(name.startswith("module.") for name in tensors):
        tensors = {name.removeprefix("module."): tensor for name, tensor in tensors.items()}
    for name in pruned_names(tensors):
        tensors[name] = tensors.pop(f"{name}_orig") * tensors.pop(f"{name}_mask")
    return tensors


def pruned_names(tensors: Tensors) -> list[str]:
    """The weights that torch.nn.utils.prune has replaced by NAME_orig and NAME_mask."""
    names = [name.removesuffix("_orig") for name in tensors if name.endswith("_orig")]
    masked = [name for name in names if f"{name}_mask" in tensors]
    return [n for n in masked if tensors[f"{n}_mask"].shape == tensors[f"{n}_orig"].shape]


def without_compile_marks(name: str) -> str:
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


class _Unloaded:
    """Takes the place of an object that weights-only loading would refuse, and does nothing."""

    is_module = False

    def __setstate__(self, state: object) -> None:
        self.is_module = isinstance(state, dict) and "_parameters" in state


def _stand_in(name: str) -> type:
    is_function = name.rpartition(".")[2].lstrip("_")[:1].islower()

    class StandIn(_Unloaded):
        def __new__(cls, *_: object) -> Any:
            # PyTorch's unpickler sets items only in a true dict.
            if name.lower().endswith("dict"):
                return OrderedDict()
            if is_function and name.partition(".")[0] not in _VALUE_MODULES:
                raise pickle.UnpicklingError(f"GLOBAL {name}")
            return super().__new__(cls)

    return StandIn


def _load(path: Path) -> object:
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as cause:
        raise CheckpointError(f"{path}: {cause.strerror}") from cause
    if start.startswith(b"version https://git-lfs"):
        raise CheckpointError(f"{path} is only a Git LFS pointer; fetch the file with git lfs pull")
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        # Files from before PyTorch 1.6 are no archives, and can be neither listed nor mapped.
        is_archive = zipfile.is_zipfile(path)
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_archive else []
        with (
            torch.serialization.safe_globals([(_stand_in(name), name) for name in foreign]),
            warnings.catch_warnings(action="ignore"),
        ):
            saved = torch.load(path, "cpu", weights_only=True, mmap=is_archive)
    except Exception as cause:  # damage surfaces as almost any type
        raise CheckpointError(f"{path}: {_why_unreadable(cause)}") from cause
    if foreign:
        log.info("%s: only tensors are loaded, and not its %s", path, first_few(sorted(foreign)))
    return saved


def _why_unreadable(cause: Exception) -> str:
    text = one_line(cause)
    if needed := re.search(r"GLOBAL (\S+)", text):
        return f"loading it would run {needed[1]}, and gla loads only weights; {_REMEDY}"
    if "torchscript" in text.lower():
        return f"a TorchScript archive, not a state dict; {_REMEDY}"
    if "Can only " in text:
        return f"it holds objects that weights-only loading cannot pass over; {_REMEDY}"
    return "cut off, damaged, or not written by torch.save with its default pickle protocol"


def first_few(names: Sequence[str], most: int = 6) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
