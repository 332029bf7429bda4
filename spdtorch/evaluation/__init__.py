"""Protocols and scores. Names are loaded at first use, so that comparing finished runs needs no torch."""

from typing import TYPE_CHECKING

from spdtorch.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from spdtorch.evaluation.cross_validation import evaluate as evaluate
    from spdtorch.evaluation.events import EventScores as EventScores, evaluate_events as evaluate_events
    from spdtorch.evaluation.methods_table import format_comparison as format_comparison
    from spdtorch.evaluation.protocols import (
        PROTOCOLS as PROTOCOLS,
        Holdout as Holdout,
        KFold as KFold,
        LeaveOneSubjectOut as LeaveOneSubjectOut,
        Protocol as Protocol,
        WithinSubject as WithinSubject,
    )
    from spdtorch.evaluation.results import Evaluation as Evaluation
    from spdtorch.evaluation.second_set import train_and_test as train_and_test
    from spdtorch.evaluation.tuning import choose as choose

_HOMES = {
    "evaluation.cross_validation": "evaluate",
    "evaluation.events": "EventScores evaluate_events",
    "evaluation.methods_table": "format_comparison",
    "evaluation.protocols": "PROTOCOLS Holdout KFold LeaveOneSubjectOut Protocol WithinSubject",
    "evaluation.results": "Evaluation",
    "evaluation.second_set": "train_and_test",
    "evaluation.tuning": "choose",
}
__getattr__, __dir__, __all__ = lazy_exports(__name__, _HOMES)
