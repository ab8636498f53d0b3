"""Prints each public name in the package's folder with its signature, and imports nothing of it."""

import ast
import sys
from pathlib import Path

PACKAGE = Path(sys.argv[1])


def describe(prefix, node):
    match node:
        case ast.FunctionDef(name, arguments, _, decorators, returns):
            marks = "".join(f"@{ast.unparse(it)} " for it in decorators)
            yield f"{marks}{prefix}{name}({ast.unparse(arguments)}) -> {ast.unparse(returns)}"
        case ast.AnnAssign(target, annotation):
            yield f"{prefix}{target.id}: {ast.unparse(annotation)}"
        case ast.ClassDef(name, bases, _, body):
            yield f"class {prefix}{name}"
            yield from (f"class {prefix}{name}({ast.unparse(base)})" for base in bases)
            for member in body:
                if name_of(member).startswith("__") or not name_of(member).startswith("_"):
                    yield from describe(f"{prefix}{name}.", member)


def name_of(node):
    return node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_")


def definitions(files):
    return {name_of(it): it for file in files for it in ast.parse(file.read_text()).body}


for module, file, sources in [
    ("accelport", "__init__.py", "_*.py*"),
    ("accelport.torch", "torch/__init__.py", "torch/_*.py"),
    ("accelport.lightning", "lightning.py", "lightning.py"),
]:
    assignments = [
        it for it in ast.parse((PACKAGE / file).read_text()).body if hasattr(it, "targets")
    ]
    [exported] = [ast.literal_eval(it.value) for it in assignments if it.targets[0].id == "__all__"]
    own = [name for name in definitions([PACKAGE / file]) if not name.startswith("_")]
    known = definitions(path for path in PACKAGE.glob(sources) if path.is_file())
    for name in {*exported, *own}:
        print(*describe(f"{module}.", known[name]), sep="\n")
