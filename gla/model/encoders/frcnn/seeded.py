"""Random weights under which a detector's scores differ.

With a library's own initial weights every score is nearly the same, so that rounding alone decides
which objects come first, and no two implementations can be compared.
"""

import torch
from torch import nn

# Each layer's output, relative to its input. The rest are followed by a ReLU, and keep the scale.
_GAINS = {
    "cls_logits": 3.0,
    "rpn.head.bbox_pred": 0.3,
    "cls_score": 3.0,
    "box_predictor.bbox_pred": 1.0,
    "conv3": 0.3,  # sixteen of these are added up
    "downsample": 1.0,
    "inner_blocks": 0.6,
    "layer_blocks": 1.0,
}
_RELU_GAIN = 2**0.5


@torch.no_grad()
def seed_weights(network: nn.Module, seed: int) -> nn.Module:
    random = torch.Generator().manual_seed(seed)
    for name, tensor in network.state_dict().items():
        if tensor.ndim > 1:
            gain = next((g for part, g in _GAINS.items() if part in name), _RELU_GAIN)
            bound = gain * (3 / tensor[0].numel()) ** 0.5
            tensor.uniform_(-bound, bound, generator=random)
            if tensor.ndim == 2 or "rpn." in name:
                # What all inputs share after a ReLU would otherwise outweigh the photo.
                tensor -= tensor.mean(1, keepdim=True)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.8, 1.2, generator=random)
        else:
            tensor.uniform_(-0.05, 0.05, generator=random)
    return network
