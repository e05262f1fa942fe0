"""The built-in Pass feature sets. Each extends the previous one: classic, rich, fine, timed.

`layout` declares every feature, and the module of each set computes its values.
"""
