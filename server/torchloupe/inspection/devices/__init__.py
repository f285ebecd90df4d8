"""All that differs between the CPU and accelerators."""
