"""The cost model of Arm's Ethos-U55 and U65.

`layout` decides where each tensor lives and which operations vanish into a neighbour, `lowering` turns an operation
into the passes that the hardware makes, and `timing` times one pass.
"""
