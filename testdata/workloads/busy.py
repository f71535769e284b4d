"""Keeps the interpreter, its JSON module and its regular expressions busy."""
import json
import re


def tree(depth: int) -> object:
    return {str(i): tree(depth - 1) for i in range(4)} if depth else [1.5, "leaf", None]


while True:
    sorted(re.findall(r"\w+", json.dumps(json.loads(json.dumps(tree(5))))))
