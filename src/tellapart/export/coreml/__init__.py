"""The Core ML writer. This package needs the `coreml` extra."""

import logging

# On import, coremltools warns about every converter and macOS library that this writer never uses.
logging.getLogger("coremltools").setLevel(logging.ERROR)
