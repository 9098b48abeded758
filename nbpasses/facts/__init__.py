"""What is provably known of a value: type, symbolic shape, constant or symbolic content."""

from nbpasses.facts import infer as infer  # registers the inference functions
from nbpasses.facts.facts import Facts

__all__ = ["Facts"]
