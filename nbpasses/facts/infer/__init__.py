"""How the facts of a node's outputs follow from those of its inputs. One file a family."""

from nbpasses.facts.infer import elementwise, layers, long_tail, movement, scopes

__all__ = ["elementwise", "layers", "long_tail", "movement", "scopes"]
