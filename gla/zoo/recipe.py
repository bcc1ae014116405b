"""What ships beside a checkpoint, so that its bundle can be built without torch.

recipe.json            the manifest's fields, the byte ranges to download, and checksums
GRAPH.onnx.gz          a traced fp32 graph, whose weights have shapes but no values
GRAPH.map.onnx.gz      a graph that computes those weights from the downloads and the checkpoint
calibration.bin        the activation statistics for int8, from 32 COCO training photos
reference.safetensors  PyTorch's outputs for cat.png
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gla.core.files import read_json, sha256_of_file, write_json
from gla.errors import GlaError

# Paths inside a shipped model's folder.
CHECKPOINT_FOLDER, RECIPE_FOLDER = "checkpoint", "recipe"
RECIPE = f"{RECIPE_FOLDER}/recipe.json"
CALIBRATION = f"{RECIPE_FOLDER}/calibration.bin"
REFERENCE = f"{RECIPE_FOLDER}/reference.safetensors"


def graph_files(graph: str) -> tuple[str, str]:
    """Those of one of a bundle's graphs without its weights, and of its weight map."""
    stem = f"{RECIPE_FOLDER}/{Path(graph).stem}"
    return f"{stem}.onnx.gz", f"{stem}.map.onnx.gz"


def source_name(source: str, tensor: str) -> str:
    """What a weight map calls a tensor of a pretrained network, or of a file of the checkpoint."""
    return f"{source}:{tensor}"


@dataclass(frozen=True)
class ByteRange:
    """The part of a pretrained network's weights file that holds the tensors that a model uses."""

    network: str  # its name on huggingface.co
    revision: str
    start: int
    size: int
    sha256: str  # of these bytes alone
    offsets: dict[str, int]  # of each tensor, counted from `start`


@dataclass(frozen=True)
class Recipe:
    manifest: dict[str, Any]  # the fields that do not depend on the precision or the machine
    downloads: list[ByteRange]
    files: dict[str, str]  # the SHA-256 of every other file in the model's folder

    @classmethod
    def read(cls, model: Path) -> "Recipe":
        """Refuses a folder whose files were not made together."""
        saved = read_json(model / RECIPE, GlaError)
        for name, checksum in saved["files"].items():
            if not (model / name).is_file() or sha256_of_file(model / name) != checksum:
                raise GlaError(f"{model / name} is not the file that shipped; reinstall gla")
        return cls(saved["manifest"], [ByteRange(**r) for r in saved["downloads"]], saved["files"])

    def write(self, model: Path) -> None:
        write_json(model / RECIPE, asdict(self))
