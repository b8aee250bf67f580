"""What an index holds, row by row: codes, vectors, ids, keys and labels."""
