"""Model to bundle: ONNX graphs, precision, folded weights and the parity gate."""

from typing import TYPE_CHECKING, Any

from gla.errors import needing_extra

if TYPE_CHECKING:
    from gla.export.exporter import export

__all__ = ["export"]


def __getattr__(name: str) -> Any:
    # Imported on first use, since it needs torch.
    if name == "export":
        with needing_extra("export", "exporting"):
            from gla.export.exporter import export

        return export
    raise AttributeError(f"module 'gla.export' has no attribute {name!r}")
