"""Training on siglip-regions: its detection head, its tables, and the examples for its decoder."""
