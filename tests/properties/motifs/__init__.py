"""Each motif adds a pattern that some rule knows, or something close to one, to a scope."""

from properties.motifs import arithmetic, layers, movement, scopes, shapes  # noqa: F401
from properties.motifs.registry import grow

__all__ = ["grow"]
