"""Live torch objects to plain records, without changing them."""
