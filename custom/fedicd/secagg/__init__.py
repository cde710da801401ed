"""The secure sum: double masking (Bonawitz et al., CCS 2017) with the threshold at every site.

docs/protocol.md describes the steps. This package does no I/O.
"""

from fedicd.errors import SecureSumError
from fedicd.secagg.average import weighted_average

__all__ = ["SecureSumError", "weighted_average"]
