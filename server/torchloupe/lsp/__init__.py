"""The language server: hovers, inlay hints and diagnostics at a stop. It never imports torch."""
