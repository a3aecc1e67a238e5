"""Accuracy evaluation protocols.

    python -m tools.protocols DATA NAME... [--recipe lean] [--commands]

DATA contains groups, lfw/members, lfw/strangers, caltech, orl, yale, nuaa, msu, clips and visits.
Each run derives the population statistics again, excluding the faces or the site under evaluation.
Embeddings and ffmpeg's output are cached between runs, in edgeface's cache directory.
"""
