"""Training settings: their schema, the presets, and how they are resolved."""
