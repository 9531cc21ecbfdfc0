"""Statements that only move elements. Each form has one kernel, whatever the op and its rank.

| Form | Geometry | Kernel |
|---|---|---|
| each axis shifted, strided, spread or repeated on its own | `slices` | `chunks` |
| the axes in another order | `reorders` | `planes` |
"""
