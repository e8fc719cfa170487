"""Optimizers. They work on plain arrays and know nothing of images."""

from gpureg.optimizers.protocol import Optimizer
from gpureg.optimizers.session_harmony import SessionHarmonySearch

OPTIMIZERS: dict[str, type[Optimizer]] = {"session-hs": SessionHarmonySearch}
