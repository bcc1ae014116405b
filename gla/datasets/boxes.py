from gla.datasets.coco import Box, Instances, read_instances

__all__ = ["Box", "Instances", "read_instances"]


def read_boxes(path, label_names):  # type: ignore[no-untyped-def]
    return read_instances(path, label_names).boxes
