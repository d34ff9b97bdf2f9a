"""What a traced function reads from, and writes to, the Python objects around it."""
