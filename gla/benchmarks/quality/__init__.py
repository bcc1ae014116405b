"""How good captions are: COCO's metrics, and the paper's experiments."""
