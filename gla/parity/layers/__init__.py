"""The exact check, layer by layer, that a bundle is the network that it was made from.

It imports nothing of the export, whose faults would otherwise cancel, and it needs no torch.
"""
