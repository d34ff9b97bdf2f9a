"""What runs while a converted function is traced.

`policy` classifies each value. `operators` answer the calls of converted code with plain Python,
with ops, or with a call back into Python (`callbacks`). `state` guards what the function reads and
journals what it writes, and `merging` joins what the paths through a branch or a loop leave.
"""
