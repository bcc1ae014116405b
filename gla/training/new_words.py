from gla.training.new_decoder import with_words

__all__ = ["with_words"]
