"""What cannot be read afterwards: module calls, hook firings, optimizer steps and ops."""
