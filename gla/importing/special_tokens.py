from gla.importing.vocabularies import PADDING

__all__ = ["PADDING"]
