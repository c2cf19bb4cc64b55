"""How a network runs: on our C kernels, on the static path for a GPU, or on transformers' own code.

This is the whole boundary. A path packs sequences, gives their hidden states and log-probabilities,
and makes a decoder.
"""

from sos_lightning.models.fast.choice import choose_path, leave_kernels, path_of
from sos_lightning.models.fast.compiler import has_bfloat16, set_kernel_threads
from sos_lightning.models.fast.paths import StaticPath, TransformersPath
from sos_lightning.models.fast.slots import same_weights
from sos_lightning.models.fast.static import STEPS, StaticDecoder, static_decoder

__all__ = [
    "STEPS",
    "StaticDecoder",
    "StaticPath",
    "TransformersPath",
    "choose_path",
    "has_bfloat16",
    "leave_kernels",
    "path_of",
    "same_weights",
    "set_kernel_threads",
    "static_decoder",
]
