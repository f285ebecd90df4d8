"""Two runs, or two calls, layer by layer. Nothing here imports torch."""
