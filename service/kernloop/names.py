"""The choices that a configuration names. It imports nothing, so `--help` can list them."""

from typing import Literal

ModeName = Literal["manual", "shadow", "auto"]
LawName = Literal["predictive", "kpca-nn", "pid"]
KindName = Literal["kpca", "mlp", "rbf", "rational", "linear"]
KernelName = Literal["rbf", "polynomial", "linear", "sigmoid"]
