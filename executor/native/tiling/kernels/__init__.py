"""The code for each kind of task. Vectors run along the rows, so any width fills them.

Past the last row, the lanes of a tile hold anything. Whatever leaves the tile must ignore them.
"""
