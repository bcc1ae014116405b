"""Training on detr-siglip, whose rows can be made from captions as well as from photos."""
