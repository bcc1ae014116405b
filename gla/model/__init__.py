"""The PyTorch reference: encoders, the attention decoder, beam search and checkpoints."""
