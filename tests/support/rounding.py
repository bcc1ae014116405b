"""The reference, rounding activations to fp16 just where tensor cores take them in.

The tiny decoders amplify any error, on purpose. Against the plain reference, fp16's own rounding
would fill the limits and leave no room to see a fault.
"""

from unittest import mock

from gla.model import decoder as reference


def _rounded(tensor):
    return tensor.half().float()


def _lstm_update(gates, cell, plain=reference.lstm_update):
    output, cell = plain(gates, cell)
    return _rounded(output), cell


class RoundingDecoder(reference.AttentionDecoder):
    def __init__(self, original):
        super().__init__(original.config)
        self.load_state_dict(original.state_dict())
        if self.config.context_width:
            self._embed_rows = self.context.weight.T
            self.context.forward = self.context.bias.add

    def prepare(self, features, mask):
        memory = super().prepare(_rounded(features), mask)
        if self.config.context_width:
            return memory._replace(features=_rounded(memory.features @ self._embed_rows))
        return memory

    def step(self, *arguments):
        with mock.patch.object(reference, "lstm_update", _lstm_update):
            return super().step(*arguments)
