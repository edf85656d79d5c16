"""Train several algorithms on several seeds under one protocol, and report on them."""

from sb3_ext.compare.commands import compare, report
from sb3_ext.compare.errors import StudyError
from sb3_ext.compare.study import Study, Variant

__all__ = ["Study", "StudyError", "Variant", "compare", "report"]
