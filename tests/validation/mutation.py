"""Edits a function's installed source at run time."""

import ast
import inspect
import textwrap
from contextlib import contextmanager

from sb3_ext.validation import Verdict
from sb3_ext.validation.catalog import select
from sb3_ext.validation.run import isolated


@contextmanager
def mutated(function, *edits):
    """Swap the function's code, so that every import of it changes too.

    :param edits: old text, new text, old text, …; matched against the source as ``ast.unparse`` prints it
    """
    function = inspect.unwrap(function)
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    if ast.get_docstring(definition):
        del definition.body[0]
    source = ast.unparse(definition)
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert source.count(old) == 1, f"{old!r} occurs {source.count(old)} times in:\n{source}"
        source = source.replace(old, new)
    # The enclosing function supplies the same free variables, such as the cell behind super().
    free = ", ".join(function.__code__.co_freevars)
    module = compile(f"def outer({free}):\n{textwrap.indent(source, '    ')}", "<mutant>", "exec")
    original, function.__code__ = function.__code__, _inner_code(_inner_code(module, "outer"), function.__name__)
    try:
        yield
    finally:
        function.__code__ = original


def _inner_code(code, name):
    return next(constant for constant in code.co_consts if inspect.iscode(constant) and constant.co_name == name)


def is_caught(subject, topic=""):
    """Whether some check reports a wrong number. A crash does not count: it may be the mutation's own typo.

    :param topic: part of the formulas or the description of the check that must catch it
    """
    checks = [check for check in select([subject]) if topic in f"{check.formulas} {check.checked}"]
    with isolated():
        results = (check.run() for check in checks)
        return any(result.verdict is Verdict.FAIL and not result.traceback for result in results)
