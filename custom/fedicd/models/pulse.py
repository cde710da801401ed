"""How long work tells whoever waits for it how far it is."""

from collections.abc import Callable

Pulse = Callable[[str, int, int], None]
"""Called between units of work with what is being done, and how far it is. It raises to stop."""

STEP = "training"
"""What is being done before each step of the optimiser, and at no other time."""
