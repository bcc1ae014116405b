from gla.cli.training_options import CAPTION_FORMATS, column_options

__all__ = ["CAPTION_FORMATS", "column_options"]
