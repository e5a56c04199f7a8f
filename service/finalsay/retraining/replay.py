"""Recompute logged scores and factors from the stored features and models."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest

from finalsay.auth.access_log import log_access
from finalsay.cases import policy
from finalsay.cases.state import format_assessment_id
from finalsay.errors import InvalidInput, NotFound
from finalsay.ledger.entry import Entry
from finalsay.ledger.kind_queries import list_first_of_kinds
from finalsay.progress import ProgressCallback, ignore_progress
from finalsay.registry.state import ProgramState
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.scoring.loading import load_release_0_1_scorer
from finalsay.scoring.scorer import Scorer
from finalsay.service import Service

REPLAY_TOLERANCE = 1e-6
_BATCH_SIZE = 2000
_MAX_LISTED_MISMATCH_COUNT = 20


@dataclass(frozen=True)
class Advice:
    """A model's probability, its level, and the contribution of each factor shown."""

    model: str
    probability: float
    level: str
    factors: dict[str, float]


@dataclass(frozen=True)
class ReplayedAssessment:
    """One assessment's logged advice, beside the advice that was recomputed for it."""

    assessment_id: str
    logged: Advice
    replayed: Advice
    probability_difference: float
    factor_difference: float

    @property
    def matches(self) -> bool:
        return max(self.probability_difference, self.factor_difference) <= REPLAY_TOLERANCE


@dataclass
class ReplayReport:
    """The differences between logged and recomputed advice."""

    program: str
    model: str | None
    """The model that scored every assessment, or None if each was scored by its own."""
    replayed: int = 0
    mismatches: int = 0
    """Assessments whose own model gives other advice than was logged."""
    changed_levels: int = 0
    largest_probability_difference: float = 0.0
    largest_factor_difference: float = 0.0
    skipped: Counter[str] = field(default_factory=Counter)
    """The number of assessments that could not be replayed, by cause."""
    assessments: list[ReplayedAssessment] = field(default_factory=list)
    """For one case, all of its assessments. Otherwise the first mismatches."""

    def add_assessment(self, assessment: ReplayedAssessment, *, always_list: bool) -> None:
        logged, replayed = assessment.logged, assessment.replayed
        is_mismatch = logged.model == replayed.model and not assessment.matches
        self.replayed += 1
        self.mismatches += is_mismatch
        self.changed_levels += logged.level != replayed.level
        self.largest_probability_difference = max(
            self.largest_probability_difference, assessment.probability_difference
        )
        self.largest_factor_difference = max(
            self.largest_factor_difference, assessment.factor_difference
        )
        if always_list or (is_mismatch and self.mismatches <= _MAX_LISTED_MISMATCH_COUNT):
            self.assessments.append(assessment)


def replay_assessments(
    service: Service,
    program_name: str,
    *,
    actor: str,
    case_id: str | None = None,
    model: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> ReplayReport:
    """Replay a program's assessments, or those of `case_id`, and log the access.

    Args:
        model: The version that scores every assessment, instead of the one that advised on it.

    Raises:
        NotFound: If the program, `case_id` or `model` does not exist.
    """
    # Read the head first, so that the state has every version and model up to it.
    head, _ = service.ledger.read_head(program_name)
    state = service.registry.load_state(program_name)
    if model is not None:
        state.get_model_record(model)
    entries: Iterable[Entry]
    if case_id is None:
        case_ref, entries = None, _iter_assessments(service, program_name, head, progress)
    else:
        case_ref, history = _load_history(service, program_name, case_id)
        entries = (
            entry
            for entry in history
            if entry.kind == EntryKind.ASSESSMENT and entry.position <= head
        )
    report, replayer = ReplayReport(program_name, model), _Replayer(service, state, model)
    for entry in entries:
        result = replayer.replay_entry(entry)
        if isinstance(result, str):
            report.skipped[result] += 1
        else:
            report.add_assessment(result, always_list=case_id is not None)
    # The access log cannot be erased, so it names the case by its reference and not by its id.
    parameters = {"case_ref": case_ref, "model": model}
    service.ledger.write(log_access(actor, program_name, "replay", parameters, report.replayed))
    return report


def _iter_assessments(
    service: Service, program_name: str, head: int, progress: ProgressCallback
) -> Iterator[Entry]:
    position = 0
    while True:
        with service.ledger.open_repository(program_name) as repository:
            batch = list_first_of_kinds(
                repository, [EntryKind.ASSESSMENT], position, head, _BATCH_SIZE
            )
        if not batch:
            return
        yield from batch
        progress(position := batch[-1].position, head)


def _load_history(service: Service, program_name: str, case_id: str) -> tuple[str, list[Entry]]:
    """Return the reference and the entries of a case, or raise `NotFound`."""
    with service.ledger.open_repository(program_name) as repository:
        case_refs = repository.get_case_refs({case_id, case_id.strip()})
        if not (case_ref := case_refs.get(case_id) or case_refs.get(case_id.strip())):
            raise NotFound(
                f"Case {case_id[:64]!r} does not exist in program {program_name!r}, or was erased."
            )
        return case_ref, repository.get_histories([case_ref])[case_ref]


class _Replayer:
    """Scores logged assessments again, with `model` if it is given."""

    def __init__(self, service: Service, state: ProgramState, model: str | None) -> None:
        self._service, self._state, self._model = service, state, model
        self._get_release_0_1_scorer = lru_cache(maxsize=2)(self._load_release_0_1_scorer)

    def replay_entry(self, entry: Entry) -> ReplayedAssessment | str:
        """Return the replayed assessment, or the cause for which it is skipped."""
        body = entry.read_body()
        if entry.erased:
            return "erased"
        if body["model"] is None:
            return "no_advice"
        if self._state.versions[body["version"]].model.source == "caller":
            return "caller_advice"
        version = self._model or body["model"]
        scorer = self._service.registry.get_scorer(entry.program, version)
        try:
            result = self._compare_advice(entry, version, scorer)
        except InvalidInput:
            result = None
        # The entry does not name its release, and 0.1.0 had another rule for blanks.
        if (
            version == body["model"]
            and not (result and result.matches)
            and (old_scorer := self._get_release_0_1_scorer(version))
            and (old_result := self._compare_advice(entry, version, old_scorer))
            and (old_result.matches or result is None)
        ):
            return old_result
        return result or "too_many_blanks"

    def _load_release_0_1_scorer(self, version: str) -> Scorer | None:
        record = self._state.get_model_record(version)
        return load_release_0_1_scorer(self._service.ledger.load_blob(record.blob), record.layout)

    def _compare_advice(self, entry: Entry, version: str, scorer: Scorer) -> ReplayedAssessment:
        body, details = entry.read_body(), entry.read_details()
        logged_factors = dict(zip(details["factors"], details["contributions"], strict=True))
        logged = Advice(body["model"], body["probability"], body["level"], logged_factors)
        program = self._state.versions[body["version"]]
        score = scorer.score(entry.read_features())
        level = program.classify_probability(score.probability)
        if level == program.classify_probability(logged.probability):
            # A copied assessment keeps its level when the thresholds have changed since.
            level = logged.level
        factors = dict(score.select_top_factors(*policy.get_factor_counts(program, level)))
        contributions = dict(zip(score.features, score.contributions.tolist(), strict=True))
        # Compare by name and by rank, so that two tied factors may swap places.
        pairs = [
            *((value, contributions.get(name, 0.0)) for name, value in logged_factors.items()),
            *zip_longest(logged_factors.values(), factors.values(), fillvalue=0.0),
        ]
        return ReplayedAssessment(
            format_assessment_id(str(entry.case_ref), entry.position),
            logged,
            Advice(version, score.probability, level, factors),
            abs(score.probability - logged.probability),
            max((abs(first - second) for first, second in pairs), default=0.0),
        )
