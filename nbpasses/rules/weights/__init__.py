"""Fold scales, biases and padding into Conv, Gemm and pools."""

from nbpasses.rules.weights import convolution, matrix, padding, siblings
from nbpasses.rules.weights.affine import family

__all__ = ["convolution", "family", "matrix", "padding", "siblings"]
