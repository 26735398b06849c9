"""Randomized response with ε = ln 9, as a program."""

import json
import random
import sys

for request in map(json.loads, sys.stdin):
    random.seed(request["seed"])
    flips = (random.random() < 0.1 for _ in range(request["n_runs"]))
    print(json.dumps([request["data"] ^ flip for flip in flips]), flush=True)
