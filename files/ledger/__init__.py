"""Which files are smalti's, current or edited, and what may be done to each.

`states` looks at a file, and `rules` is a pure function from states to actions. Collections,
captures, fits, renders and meshes all go through those two.
"""
