"""The program file, which configures one decision process."""

from finalsay.program.display import Arm
from finalsay.program.features import Feature, FeatureValue
from finalsay.program.parser import parse_program, read_program
from finalsay.program.spec import ImportColumn, Program

__all__ = [
    "Arm",
    "Feature",
    "FeatureValue",
    "ImportColumn",
    "Program",
    "parse_program",
    "read_program",
]
