"""Running a frozen network in fewer bits, where the processor gains by it and the states hold."""

import copy
from typing import Any

import torch

from fedicd.models.encoders import avx2
from fedicd.models.encoders.layers import Bf16Linear, Gelu, Int8Linear

_LAYERS = {"int8": Int8Linear, "bf16": Bf16Linear}
# Below this, little of a network's time goes to its linear layers.
_NARROWEST = 128
_HEAP_KEPT_BYTES = 31 << 20
# As a share of how far words' states differ from each other. docs/measurements.md has the scores.
MOST_ERROR = 0.1
# Never a note, so that the choice says nothing about a site's patients.
PUBLIC_TEXT = (
    "Varón de 67 años con HTA y diabetes mellitus tipo 2 que ingresa por disnea y fiebre (38,5 °C)."
    "\nRx de tórax: neumonía basal derecha. Se pauta ceftriaxona 2 g/24 h, con buena evolución. "
    "A 54-year-old woman was admitted with chest pain; no history of stroke. The biopsy showed "
    "invasive ductal carcinoma, grade II. PLAN: follow-up in six weeks."
)


def precisions_for(width: int) -> list[str]:
    """Those that are faster than fp32 on this processor, fastest first."""
    features = avx2.processor_features() if width >= _NARROWEST else frozenset()
    if "amx-bf16" in features:
        return ["bf16"]
    has_int8 = features >= {"avx2", "fma"} and avx2.may_compile()
    return ["int8"] * has_int8 + ["bf16"] * ("avx512bf16" in features)


def narrowed(network: Any, precision: str) -> Any:
    """A copy that shares every other tensor."""
    from transformers.activations import GELUActivation

    # Freeing one block of this size stops glibc from returning a layer's outputs to the system,
    # which would have to clear them again for the next layer: mallopt(3), M_MMAP_THRESHOLD.
    torch.empty(_HEAP_KEPT_BYTES, dtype=torch.uint8)
    twin = copy.deepcopy(network, {id(own): own for own in network.parameters()})
    for module in list(twin.modules()):
        for name, layer in module.named_children():
            if type(layer) is torch.nn.Linear and Int8Linear.fits(layer):
                setattr(module, name, _LAYERS[precision](layer))
            elif type(layer) is GELUActivation and precision == "int8":
                setattr(module, name, Gelu())
    return twin


def error(exact: torch.Tensor, rounded: torch.Tensor) -> float:
    """Each dimension counts alike, as for a head. In many encoders a few dwarf all others."""
    variances = exact.var(dim=0)
    return float(((rounded - exact).square() / (variances + 0.05 * variances.mean())).mean().sqrt())
