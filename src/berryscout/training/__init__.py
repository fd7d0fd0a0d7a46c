"""Networks, losses, the training loop and export. The only package that imports torch."""

import os

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
