"""Extracts literals from the package's source, for names that no registry or type enumerates.

Callees are given as objects and parameters as indexes, so renaming either changes no result.
"""

import ast
import functools
import importlib
import inspect
import textwrap
from annotationlib import Format
from pathlib import Path

import edgeface

PACKAGE_DIRECTORY = Path(edgeface.__file__).parent


@functools.cache
def parse_modules():
    """Return the syntax tree of every module in the package, by module name."""
    trees = {}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        components = path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts
        trees[".".join(components).removesuffix(".__init__")] = ast.parse(path.read_bytes())
    return trees


@functools.cache
def list_literals(literal_type):
    """Return every literal of `literal_type` in the package."""
    return {
        node.value
        for tree in parse_modules().values()
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, literal_type)
    }


def collect_arguments(callee, parameter_index):
    """Return the constant strings that the package passes to one parameter of `callee`.

    `parameter_index` does not count `self`. Constants are followed through conditional
    expressions, local variables and functions that forward their own parameter. Each
    replacement field of an f-string becomes `{}`.
    """
    parameters = list(inspect.signature(callee, annotation_format=Format.STRING).parameters)
    is_method = parameters[0] == "self"
    keyword = parameters[parameter_index + is_method]
    return _collect_call_arguments(
        callee.__name__, None if is_method else callee, parameter_index, keyword
    )


@functools.cache
def _index_calls():
    """Return (module name, enclosing function, call) tuples by the callee's unqualified name."""
    calls = {}

    def visit_node(node, module_name, function):
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            calls.setdefault(name, []).append((module_name, function, node))
        for child in ast.iter_child_nodes(node):
            visit_node(child, module_name, node if isinstance(node, ast.FunctionDef) else function)

    for module_name, tree in parse_modules().items():
        visit_node(tree, module_name, None)
    return calls


def _collect_call_arguments(name, callee, parameter_index, keyword):
    """`callee` is None for a method, which is matched by `name` alone."""
    values = set()
    for module_name, function, call in _index_calls().get(name, ()):
        module = importlib.import_module(module_name)
        if _resolve_global(call.func, module) is callee:
            arguments = call.args[parameter_index : parameter_index + 1]
            arguments += [item.value for item in call.keywords if item.arg == keyword]
            for argument in arguments:
                values |= _evaluate_strings(argument, module, function)
    return values


def _resolve_global(node, module):
    """Return the object that a dotted name refers to in `module`, or None."""
    match node:
        case ast.Name(id=name):
            return vars(module).get(name)
        case ast.Attribute(value=owner, attr=name):
            parent = _resolve_global(owner, module)
            has_constants = inspect.ismodule(parent) or inspect.isclass(parent)
            return getattr(parent, name, None) if has_constants else None
    return None


def _evaluate_strings(node, module, function):
    """Return the constant strings that the expression `node` can evaluate to."""
    match node:
        case ast.Constant(value=str(value)):
            return {value}
        case ast.JoinedStr(values=pieces):
            return {
                "".join(
                    piece.value if isinstance(piece, ast.Constant) else "{}" for piece in pieces
                )
            }
        case ast.IfExp(body=body, orelse=alternative):
            return _evaluate_strings(body, module, function) | _evaluate_strings(
                alternative, module, function
            )
    if isinstance(value := _resolve_global(node, module), str):
        return {str(value)}
    if not isinstance(node, ast.Name) or function is None:
        return set()
    parameters = [parameter.arg for parameter in function.args.args + function.args.kwonlyargs]
    if node.id in parameters:
        is_method = parameters[0] == "self"
        callee = None if is_method else vars(module).get(function.name)
        return _collect_call_arguments(
            function.name, callee, parameters.index(node.id) - is_method, node.id
        )
    values = set()
    for statement in ast.walk(function):
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name == node.id:
                values |= _evaluate_strings(value, module, function)
    return values


def collect_dictionary_keys(function):
    """Return the string keys of the dictionaries that `function` builds or assigns to."""
    keys = []
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        match node:
            case ast.Dict():
                keys += node.keys
            case ast.Subscript(ctx=ast.Store()):
                keys.append(node.slice)
    module = inspect.getmodule(function)
    return {value for key in keys for value in _evaluate_strings(key, module, None)}
