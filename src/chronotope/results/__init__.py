"""The result classes, which hold labelled arrays, and the functions that build them."""
