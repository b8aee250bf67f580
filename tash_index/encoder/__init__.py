"""The learned models. Arrays in, arrays out."""
