"""What runs beside debugpy in the debugged process. Only this package knows pydevd."""
