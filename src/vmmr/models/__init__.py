"""Forward passes and weight loading for the three model families."""

import os

# Must be set before any Hugging Face library is imported.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
