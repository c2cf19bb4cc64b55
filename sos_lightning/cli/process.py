"""Settings for the whole process, which a command may choose and a library should not."""

import gc
import logging
import os
import warnings

import transformers

from sos_lightning.allocator import KEEP_MEMORY, keep_freed_memory
from sos_lightning.files.imports import search_working_folder

# Advice that does not apply to this loop.
EXPECTED_WARNINGS = (
    "LightningCLI's args parameter",
    "You have overridden `transfer_batch_to_device`",
    "The number of training batches",  # a round is short, and the module logs it itself
    r"Found \d+ module\(s\) in eval mode",  # the reference
    "It is recommended to use `self.log",  # logged values are means over all ranks already
    "`isinstance.treespec, LeafSpec.` is deprecated",  # raised inside Lightning
    "Using ModelCheckpoint with manual optimization",  # it saves after the step, as elsewhere
    "Model has `tie_word_embeddings=True`",  # peft's fear for the merge, which unties them
    "TensorFloat32 tensor cores",  # the compiler's, of the output layer
)
# What gives another program, such as a peer in a benchmark, the same allocator and tokenizer.
ENVIRONMENT = KEEP_MEMORY | {"TOKENIZERS_PARALLELISM": "false"}


def prepare_process() -> None:
    for message in EXPECTED_WARNINGS:
        warnings.filterwarnings("ignore", message=message)
    warnings.formatwarning = lambda message, *place, **source: f"warning: {message}\n"
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    logging.getLogger("lightning.pytorch.profilers").setLevel(logging.INFO)  # their reports
    transformers.logging.disable_progress_bar()
    os.environ.setdefault("JSONARGPARSE_DEPRECATION_WARNINGS", "off")  # of LightningCLI's calls
    # The tokenizers' idle threads would spin on the cores that torch needs.
    os.environ.setdefault("TOKENIZERS_PARALLELISM", ENVIRONMENT["TOKENIZERS_PARALLELISM"])
    search_working_folder()
    keep_freed_memory()
    if not gc.get_freeze_count():  # each full collection would walk all the libraries' objects
        gc.freeze()
