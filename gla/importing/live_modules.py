"""What a user's running model says about itself."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils import prune

from gla.errors import CheckpointError, one_line
from gla.model.decoder import AttentionDecoder
from gla.model.state_files import Tensors, pruned_names, tensors_in

Module = TypeVar("Module", bound=nn.Module)


def unwrapped(module: nn.Module) -> nn.Module:
    """Without the wrappers of data parallelism and torch.compile."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    inner = getattr(module, "_orig_mod", None)
    return module if inner is None else unwrapped(inner)


def cpu_copy(module: Module) -> Module:
    """A copy for export, so that the user's own stays as it is."""
    # Pruning keeps its weights as results of a computation, which deepcopy refuses.
    values = (value for part in module.modules() for value in vars(part).values())
    computed = {id(v): v.detach().clone() for v in values if torch.is_tensor(v) and not v.is_leaf}
    try:
        return for_export(copy.deepcopy(module, computed))
    except Exception as cause:  # from the user's code, or anything that it holds
        raise CheckpointError(
            f"cannot copy {type(module).__name__} to the CPU: {one_line(cause)}"
        ) from cause


def for_export(module: Module) -> Module:
    """Puts it on the CPU, in fp32 and evaluation mode, and makes any pruning permanent."""
    for part in filter(prune.is_pruned, module.modules()):
        for name in pruned_names(dict(part.state_dict())):
            if "." not in name:
                prune.remove(part, name)
    return module.to("cpu").float().eval()


def member(model: nn.Module, *names: str) -> Any:
    """The outermost attribute of one of these names, in the model or in a module inside it."""
    modules = sorted(model.named_modules(), key=lambda item: item[0].count(".") + bool(item[0]))
    values = (getattr(module, name, None) for _, module in modules for name in names)
    return next((value for value in values if value is not None), None)


def tensors_outside(model: nn.Module, encoder: object) -> Tensors:
    """An encoder that is given as a module brings its own weights, wherever the model has them."""
    own = encoder.state_dict(keep_vars=True).values() if isinstance(encoder, nn.Module) else ()
    taken = {id(tensor) for tensor in own}
    tensors = {
        name: tensor.detach()
        for name, tensor in model.state_dict(keep_vars=True).items()
        if isinstance(tensor, Tensor) and id(tensor) not in taken
    }
    return tensors_in(tensors, f"{type(model).__name__}, apart from its encoder,")


def traits_of(model: nn.Module) -> dict[str, Any]:
    # A module has every bias that it uses, and gla's own decoder knows its variant.
    traits: dict[str, Any] = {"zero_missing_biases": True}
    for module in model.modules():
        if isinstance(module, AttentionDecoder):
            traits["attends_to"] = module.config.attends_to
            traits["image_in_candidate"] = module.config.image_in_candidate
    return traits
