from gla.datasets.coco import Box, Instances, read_instances

__all__ = ["Box", "Instances", "read_instances"]
