"""Entry point for `python -m vmmr`, which is also how torchrun starts its workers."""

from vmmr.cli import run_program

run_program()
