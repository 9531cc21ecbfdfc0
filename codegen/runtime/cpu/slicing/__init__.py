"""Copies in which each axis is shifted, strided, spread or repeated on its own: slices, padding, upsampling.

The output is written in chunks that fit the first cache level. A chunk is filled, and then the runs of
elements that come from the input are copied into it. One table of runs serves every chunk, whatever the rank.
"""
