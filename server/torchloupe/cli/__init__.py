"""`torchloupe run` and `attach`: a debug client that prints what the editor would show."""
