"""Break the rules one at a time, in memory, and see whether the simulation notices.

Usage: python dev/mutate.py [SEEDS]. It exits 1 if a guard of a critical op can be taken out.
"""

import ast
import inspect
import multiprocessing
import os
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import CodeType, FunctionType

from assurance.simulation.rounds import first_difference
from assurance.simulation.script import Script, scripts
from ledger.rules import (
    candidates,
    direct,
    effects,
    endings,
    guards,
    holds,
    policy,
    promotion,
    undos,
)
from ledger.write import judge

SEEDS = 300
CRITICAL_RULES = (promotion.promote, candidates.issue, effects.claim_effect)

# The rules are on trial here, not the disk, and waiting for flushes would double the time.
_SCRATCH = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
_RULES = [
    function
    for module in (candidates, direct, effects, endings, guards, holds, policy, promotion, undos)
    for function in vars(module).values()
    if isinstance(function, FunctionType) and function.__module__ == module.__name__
]
# The guards that the judge runs around those ops, each known by a part of its source.
_JUDGES_GUARDS = {
    judge.Judge._checked_clock: ("CLOCK_BEHIND",),
    judge.Judge._authorize: ("UNAUTHORIZED", "authorizer failed"),
    judge._replay: ("ID_CONFLICT",),
}
# An order is moved by one, which is harder to notice than its reverse.
_PAIRS = (
    (ast.Lt, ast.LtE),
    (ast.Gt, ast.GtE),
    (ast.Eq, ast.NotEq),
    (ast.Is, ast.IsNot),
    (ast.In, ast.NotIn),
)
_FLIPPED = dict(_PAIRS) | {right: left for left, right in _PAIRS}


@dataclass
class Mutant:
    kind: str
    function: FunctionType
    line: int
    original: str
    code: CodeType

    def __str__(self) -> str:
        where = f"{self.function.__module__}.{self.function.__name__}:{self.line}"
        return f"{self.kind} at {where}: {self.original:.90}"

    @contextmanager
    def in_force(self) -> Iterator[None]:
        # Swapping the code reaches every module that has imported the function.
        sound, self.function.__code__ = self.function.__code__, self.code
        try:
            yield
        finally:
            self.function.__code__ = sound

    def is_caught(self, played: list[Script]) -> bool:
        with self.in_force():
            return first_difference(played, _SCRATCH) is not None


def mutants() -> Iterator[Mutant]:
    for function in _RULES:
        yield from _mutants_of(function)
    for function, marks in _JUDGES_GUARDS.items():
        for mutant in _mutants_of(function):
            if mutant.kind == "guard" and any(mark in mutant.original for mark in marks):
                yield mutant


def is_critical(mutant: Mutant) -> bool:
    """Whether it takes out a guard of `promote`, `issue_hold` or `claim_effect`."""
    reached = list(CRITICAL_RULES)
    for caller in reached:
        reached += [f for f in _RULES if f.__name__ in _names(caller.__code__) and f not in reached]
    return mutant.kind == "guard" and mutant.function in (*reached, *_JUDGES_GUARDS)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(c) for c in code.co_consts if isinstance(c, CodeType)))


def _mutants_of(function: FunctionType) -> Iterator[Mutant]:
    source = textwrap.dedent(inspect.getsource(function))
    for index, node in enumerate(ast.walk(ast.parse(source))):
        for kind, replacement in _changes(node):
            tree = ast.parse(source)
            tree = _Replace(list(ast.walk(tree))[index], replacement).visit(tree)
            module = compile(ast.fix_missing_locations(tree), "<mutant>", "exec")
            code = next(
                c for c in module.co_consts if getattr(c, "co_name", 0) == function.__name__
            )
            line = function.__code__.co_firstlineno + node.lineno - 1
            shown = ast.unparse(replacement if kind in ("comparison", "clause") else node)
            yield Mutant(kind, function, line, shown.partition("\n")[0], code)


def _changes(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    match node:
        case ast.Raise():
            yield "guard", ast.Pass()
        case ast.Expr(ast.Call(called)) if "check" in ast.unparse(called):
            yield "guard", ast.Pass()
        case ast.Expr(ast.Yield() | ast.YieldFrom()):
            yield "event", ast.parse("yield from ()").body[0]
        case ast.Compare(left, [operator], right):
            yield "comparison", ast.Compare(left, [_FLIPPED[type(operator)]()], right)
        case ast.BoolOp(operator, values):
            for dropped in values:
                kept = [value for value in values if value is not dropped]
                yield "clause", ast.BoolOp(operator, kept) if len(kept) > 1 else kept[0]
        case ast.If(test, [ast.Assign()] as body, [_, *_] as otherwise):
            # One of several reasons for one refusal.
            never = ast.BoolOp(ast.And(), [ast.Constant(False), test])
            yield "clause", ast.If(never, body, otherwise)


class _Replace(ast.NodeTransformer):
    def __init__(self, old: ast.AST, new: ast.AST) -> None:
        self._old, self._new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return self._new if node is self._old else self.generic_visit(node)


@cache
def _trial(seeds: int) -> tuple[list[Mutant], list[Script]]:
    return list(mutants()), list(scripts(range(seeds)))


def _is_caught(seeds: int, number: int) -> bool:
    made, played = _trial(seeds)
    return made[number].is_caught(played)


def main(seeds: int) -> int:
    tried, played = _trial(seeds)
    if difference := first_difference(played, _SCRATCH):
        sys.exit(f"The rules differ from the model as they are: {difference}")
    made, caught = Counter(), Counter()
    with multiprocessing.get_context("spawn").Pool(min(os.cpu_count() or 1, 4)) as pool:
        verdicts = pool.imap(partial(_is_caught, seeds), range(len(tried)))
        for mutant, is_caught in zip(tried, verdicts, strict=True):
            groups = [mutant.kind, "all", *(["critical guard"] if is_critical(mutant) else [])]
            made.update(groups)
            if is_caught:
                caught.update(groups)
            else:
                print(f"Survived: {mutant}", flush=True)
    for group in sorted(made):
        print(f"{group}: {caught[group]} of {made[group]} caught")
    return int(caught["critical guard"] < made["critical guard"])


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else SEEDS))
