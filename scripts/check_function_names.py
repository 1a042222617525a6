"""List the functions whose name is not a verb followed by a noun, and fail above a threshold.

Usage: python scripts/check_function_names.py [PATH ...]

Properties, dunder methods, framework methods, tests and fixtures follow their own conventions and
are not counted. Add a missing verb to `VERBS`.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

DEFAULT_PATHS = ("src", "tests", "benchmarks", "scripts")
MAX_VIOLATION_FRACTION = 0.02
VERBS = frozenset(
    """
    add advance aggregate allocate append apply assert assign attach audit augment blur broadcast
    build cache calibrate call capture casefold cast check choose classify clear clip close cluster
    collect combine compare compile compose compute concatenate configure connect convert copy count
    create crop cross decode delete describe deserialise detect disable discard dispatch download
    drain draw drop dump edit embed enable encode ensure escape estimate evaluate exit expand export
    extend extract fetch fill filter find finetune finish fit flatten flip format generate get group
    grow handle hash ignore import index infer init insert inspect install interpolate interrupt
    intersect invoke iterate jitter join keep label launch limit link list load log look make map
    mark match measure merge migrate mirror move normalise open order pad paint parse place plan
    predict prefix prepare print promote quantise raise rank read record redact reduce refine
    register reject relaunch relocate remove rename render replace replay report require rescale
    reset resize resolve restore restrict resume roll rotate round run sample save scale scan score
    search select send serialise serve set shade show shrink shuffle simulate skip solve sort split
    standardise start stop store stream strip subsample suggest sum summarise suppress time trace
    train transform translate triangulate truncate unmark unpack update upgrade use validate verify
    wait walk warm warn wrap write
    """.split()  # noqa: SIM905 - one verb a line would take 170 lines
)
# Python's conventions for predicates, conversions and alternative constructors, and the names of
# collective operations in torch.distributed.
CONVENTIONAL_PREFIXES = ("is_", "are_", "has_", "can_", "to_", "from_", "all_gather", "all_reduce")
# Required by torch, timm, scikit-learn, MLflow or trimesh, or part of vmmr's public API.
FIXED_NAMES = frozenset(
    {"forward", "fit", "predict", "transform", "decision_function", "get", "main"}
    | {"forward_features", "forward_head"}
    | {"load", "stream", "hog"}
)
EXEMPT_DECORATORS = ("property", "fixture", "override")


def list_function_names(file: Path) -> Iterator[tuple[int, str]]:
    """Yield the line number and the name of each function in `file` that the rule applies to."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            decorators = " ".join(map(ast.unparse, node.decorator_list))
            if not (
                node.name.startswith(("__", "test_", "pytest_"))
                or node.name in FIXED_NAMES
                or any(name in decorators for name in EXEMPT_DECORATORS)
            ):
                yield node.lineno, node.name


def is_verb_and_noun(function_name: str) -> bool:
    """Return whether `function_name` is a word from `VERBS` followed by at least one more word."""
    name = function_name.lstrip("_")
    verb, _, noun = name.partition("_")
    return name.startswith(CONVENTIONAL_PREFIXES) or (verb in VERBS and bool(noun))


def main() -> None:
    paths = [Path(argument) for argument in sys.argv[1:] or DEFAULT_PATHS]
    files = [file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path])]
    functions = [(file, *entry) for file in sorted(files) for entry in list_function_names(file)]
    violations = [function for function in functions if not is_verb_and_noun(function[2])]
    for file, line_number, name in violations:
        print(f"{file}:{line_number}: {name}")
    fraction = len(violations) / max(len(functions), 1)
    print(
        f"{len(violations)} of {len(functions)} functions ({fraction:.1%}) are not verb and noun."
    )
    sys.exit(fraction > MAX_VIOLATION_FRACTION)


if __name__ == "__main__":
    main()
