"""Fold scales, biases and padding into Conv, Gemm and pools."""

from nbpasses.engine.rule import Family

family = Family("fuse_into_weights", "Fold scales, biases and padding into Conv, Gemm and pools.")
