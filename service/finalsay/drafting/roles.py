"""Map a decision log's columns to `LOG_COLUMNS` by their names and values."""

from collections.abc import Callable, Iterable, Mapping
from itertools import product

import polars as pl

from finalsay.drafting.associations import (
    compute_agreement,
    determines_missingness,
    is_thresholded_from,
    match_probabilities,
)
from finalsay.drafting.profiling import ColumnProfile, looks_like_id
from finalsay.program.spec import LOG_COLUMNS
from finalsay.tabular.header import locate_columns

MAX_LEVEL_COUNT = 10
_MODEL_WORDS = (
    "model",
    "ai",
    "ml",
    "algorithm",
    "algo",
    "machine",
    "tool",
    "advice",
    "recommendation",
    "predicted",
    "risk",
    "score",
)
_FINAL_WORDS = ("final", "revised", "decision", "decided", "verdict")
_INITIAL_WORDS = ("initial", "blind", "unaided", "before", "pre")
PERSON_WORDS = (
    "counselor",
    "counsellor",
    "caseworker",
    "worker",
    "judge",
    "officer",
    "adviser",
    "reviewer",
    "participant",
    "user",
)
_HUMAN_WORDS = ("human", *PERSON_WORDS)
_GENERIC_TIME_WORDS = {
    "date",
    "time",
    "datetime",
    "created",
    "submitted",
    "logged",
    "at",
    "on",
    "ts",
}
_OTHER_EVENT_WORDS = {
    "birth",
    "dob",
    "born",
    "birthdate",
    "outcome",
    "observed",
    "export",
    "exported",
}
_RATING_RANGES = ((1, 5), (0, 1), (1, 7), (0, 10), (0, 100))
_ARM_WORDS = ("arm", "treatment", "variant", "condition")


def _filter_by_name(profiles: Iterable[ColumnProfile], *keywords: str) -> list[ColumnProfile]:
    """Return the columns whose names contain one of `words`, in that order."""
    candidates = list(profiles)
    matches = {
        column.name: column
        for word in keywords
        for column in candidates
        if word in column.name_words
    }
    return list(matches.values())


def _is_level(column: ColumnProfile) -> bool:
    return (
        2 <= column.distinct_count <= MAX_LEVEL_COUNT
        and (column.kind != "number" or column.is_integral)
        and not (column.grades_judgement or column.records_author)
    )


def _is_in_range(column: ColumnProfile, minimum: float, maximum: float) -> bool:
    return (
        column.kind == "number"
        and column.distinct_count > 0
        and column.values.is_between(minimum, maximum).all()
    )


def _is_probability(column: ColumnProfile) -> bool:
    return _is_in_range(column, 0, 1)


def _are_recoded_levels(model: ColumnProfile, final: ColumnProfile) -> bool:
    """Return whether the names leave no doubt about two columns that share no value."""
    return (
        model.distinct_count == final.distinct_count
        and len(model.name_words & set(_MODEL_WORDS))
        + bool(model.name_words & {"decision", "prediction", "level"})
        > 1
        and bool(final.name_words & set(_FINAL_WORDS))
    )


def infer_rating_range(column: ColumnProfile) -> tuple[int, int] | None:
    """Return the narrowest usual rating scale that holds the column's values, or None."""
    return next((bounds for bounds in _RATING_RANGES if _is_in_range(column, *bounds)), None)


def grades_logged_judgement(column: ColumnProfile) -> bool:
    """Return whether `column` says if the model or a person was right, or if they agreed."""
    return column.grades_judgement and bool(
        _filter_by_name([column], *_MODEL_WORDS, *_FINAL_WORDS, *_INITIAL_WORDS, *_HUMAN_WORDS)
    )


class _RoleMatcher:
    """Applies matching heuristics that add to `roles` in place."""

    def __init__(
        self, profiles: Mapping[str, ColumnProfile], roles: dict[str, ColumnProfile]
    ) -> None:
        self.profiles, self.roles = profiles, roles

    def list_unassigned(self, predicate: Callable[[ColumnProfile], bool]) -> list[ColumnProfile]:
        """Return the columns that have no role and satisfy `predicate`."""
        assigned_names = {column.name for column in self.roles.values()}
        return [
            column
            for column in self.profiles.values()
            if column.name not in assigned_names and predicate(column)
        ]

    def assign_first(self, role: str, candidates: list[ColumnProfile]) -> None:
        """Assign `role` to the first candidate, unless the role is already assigned."""
        if candidates:
            self.roles.setdefault(role, candidates[0])

    def match_levels_by_name(self) -> None:
        """Assign the model and final levels to the suitably named pair that agrees most."""
        candidates, roles = self.list_unassigned(_is_level), self.roles
        final_candidates = [
            column
            for column in _filter_by_name(candidates, *_FINAL_WORDS, *_HUMAN_WORDS)
            if not _filter_by_name([column], *_INITIAL_WORDS)
        ]
        final_candidates = _filter_by_name(final_candidates, *_FINAL_WORDS) or final_candidates
        model_candidates = [
            column
            for column in _filter_by_name(candidates, *_MODEL_WORDS)
            if not _filter_by_name([column], *_INITIAL_WORDS, *_HUMAN_WORDS, "final")
        ]
        pairs = product(
            [roles["model_level"]] if "model_level" in roles else model_candidates,
            [roles["final_level"]] if "final_level" in roles else final_candidates,
        )
        scored = [(compute_agreement(*pair), pair) for pair in pairs if pair[0] is not pair[1]]
        best_agreement, pair = max(
            scored, key=lambda scored_pair: scored_pair[0], default=(0, None)
        )
        if pair and best_agreement > 0.3:
            roles["model_level"], roles["final_level"] = pair
        elif recoded := [pair for _, pair in scored if _are_recoded_levels(*pair)]:
            roles["model_level"], roles["final_level"] = recoded[0]
        elif "model_probability" in roles or _filter_by_name(
            self.list_unassigned(
                lambda column: _is_probability(column) or column.is_correctness_flag
            ),
            *_MODEL_WORDS,
        ):
            self.assign_first("final_level", _filter_by_name(final_candidates, "final"))

    def match_correctness_flags(self) -> None:
        """Assign a right-or-wrong flag to each judgement that has no level and no probability."""
        flags = self.list_unassigned(lambda column: column.is_correctness_flag)
        flags = [column for column in flags if column.name_words.isdisjoint(_INITIAL_WORDS)]
        human_flags = _filter_by_name(flags, "final", *_HUMAN_WORDS)
        model_flags = [
            column
            for column in _filter_by_name(flags, *_MODEL_WORDS)
            if column.name_words.isdisjoint(("final", *_HUMAN_WORDS))
        ]
        for stage, candidates in (("model", model_flags), ("final", human_flags)):
            if not self.roles.keys() & {f"{stage}_level", f"{stage}_probability"}:
                self.assign_first(f"{stage}_correct", candidates)

    def match_levels_by_values(self) -> None:
        """Assign levels and probabilities from the data, ignoring column names.

        A model's level is a thresholded probability, and a person's level is not.
        """
        candidates = self.list_unassigned(_is_level)
        probability_by_level = match_probabilities(
            candidates, self.list_unassigned(_is_probability)
        )
        levels = [(column, probability_by_level.get(column.name)) for column in candidates]
        thresholded = {
            column.name: paired
            for column, paired in levels
            if paired and is_thresholded_from(column, paired)
        }
        for name, probability in thresholded.items():
            model = self.profiles[name]
            human_levels = [
                (column, [paired] if paired and paired is not probability else [])
                for column, paired in levels
            ]
            human_levels = [
                (column, paired)
                for column, paired in human_levels
                # All boolean columns share their values, so one also needs its own probability.
                if column.name not in thresholded
                and (paired or column.kind == model.kind == "category")
                and column.list_distinct_codes() == model.list_distinct_codes()
                and compute_agreement(column, model) > 0.5
            ]
            # The final level has the fewest nulls and the highest agreement with the advice.
            human_levels.sort(
                key=lambda pair: (pair[0].values.null_count(), -compute_agreement(pair[0], model))
            )
            if human_levels:
                ranked = [(model, [probability]), *human_levels]
                for stage, (column, paired) in zip(
                    ("model", "final", "initial"), ranked, strict=False
                ):
                    self.assign_first(f"{stage}_level", [column])
                    self.assign_first(f"{stage}_probability", paired)
                return

    def match_remaining_judgements(self) -> None:
        """Assign the initial level and the probability columns by name."""
        roles = self.roles
        for stage, keywords in (
            ("initial", _INITIAL_WORDS),
            ("final", _FINAL_WORDS),
            ("model", _MODEL_WORDS),
        ):
            self.assign_first(
                f"{stage}_probability",
                _filter_by_name(self.list_unassigned(_is_probability), *keywords),
            )
        if final := roles.get("final_level"):
            same_codes = self.list_unassigned(
                lambda column: (
                    _is_level(column)
                    and column.list_distinct_codes() == final.list_distinct_codes()
                    and not column.name_words.isdisjoint(final.name_words)
                )
            )
            self.assign_first("initial_level", _filter_by_name(same_codes, *_INITIAL_WORDS))
            similar = self.list_unassigned(
                lambda column: _is_level(column) and compute_agreement(column, final) > 0.5
            )
            self.assign_first(
                "initial_level", _filter_by_name(similar, *_INITIAL_WORDS, *_HUMAN_WORDS)
            )
        stage = "initial" if "initial_level" in roles else "final"
        self.assign_first(
            f"{stage}_probability",
            _filter_by_name(self.list_unassigned(_is_probability), *_HUMAN_WORDS),
        )

    def match_metadata(self, outcome: pl.Series) -> None:
        """Assign the roles other than levels and probabilities. Earlier steps take precedence."""
        self._match_counselor()
        self.assign_first("counselor", self.list_unassigned(lambda column: column.records_author))
        self._match_ids(outcome)
        self._match_labels()
        self._match_confidence()
        self._match_times()

    def _match_counselor(self) -> None:
        """Assign the counselor to a categorical column whose name only denotes a person."""
        allowed_words = {*PERSON_WORDS, "id", "name", "code", "no", "case"}
        candidates = self.list_unassigned(
            lambda column: column.kind == "category" or column.is_integral
        )
        candidates = [column for column in candidates if column.name_words <= allowed_words]
        self.assign_first("counselor", _filter_by_name(candidates, *PERSON_WORDS))

    def _match_labels(self) -> None:
        """Assign the office, arm, reason and factors among the short-named categorical columns."""
        labels = self.list_unassigned(lambda column: column.kind == "category" or _is_level(column))
        labels = [column for column in labels if len(column.name_words) <= 2]
        self.assign_first("office", _filter_by_name(labels, "office", "branch", "site"))
        arms = list(filter(_is_level, labels))
        if initial := self.roles.get("initial_level"):
            self.assign_first("arm", [arm for arm in arms if determines_missingness(arm, initial)])
        self.assign_first("arm", _filter_by_name(arms, *_ARM_WORDS))
        self.assign_first("reason", _filter_by_name(labels, "reason"))
        self.assign_first("factors", _filter_by_name(labels, "factors"))

    def _match_confidence(self) -> None:
        """Assign the rating that belongs to the final judgement."""
        ratings = self.list_unassigned(
            lambda column: column.is_integral and infer_rating_range(column) is not None
        )
        ratings = [
            column
            for column in _filter_by_name(ratings, "confidence", "certainty")
            if column.name_words.isdisjoint((*_INITIAL_WORDS, *_MODEL_WORDS))
        ]
        final_ratings = _filter_by_name(ratings, *self._find_final_words())
        self.assign_first("confidence", final_ratings or ratings)

    def _match_times(self) -> None:
        """Assign the duration and the timestamp of the final judgement."""
        numbers = self.list_unassigned(lambda column: _is_in_range(column, 0, 1e6))
        durations = _filter_by_name(numbers, "seconds", "secs", "time")
        preferred_words = ("seconds", "secs", *_FINAL_WORDS, *self._find_final_words())
        self.assign_first("seconds", _filter_by_name(durations, *preferred_words))
        dates = self.list_unassigned(lambda column: column.kind == "date")
        self.assign_first("decided_at", _filter_by_name(dates, *_FINAL_WORDS, "timestamp"))
        self.assign_first(
            "decided_at", [column for column in dates if column.name_words <= _GENERIC_TIME_WORDS]
        )
        if len(dates) == 1 and dates[0].name_words.isdisjoint(_OTHER_EVENT_WORDS):
            self.assign_first("decided_at", dates)

    def _find_final_words(self) -> list[str]:
        """Return the words that occur in the final level's header and in no other level's."""
        final, *others = (
            self.roles[role].name_words if role in self.roles else set()
            for role in ("final_level", "model_level", "initial_level")
        )
        return sorted(final.difference(*others))

    def _match_ids(self, outcome: pl.Series) -> None:
        """Assign the case id and the counselor among the id-like columns.

        A case has one outcome, so an id that occurs with both outcomes identifies a person.
        """
        case_ids: list[ColumnProfile] = []
        person_ids: list[ColumnProfile] = []
        for column in self.list_unassigned(
            lambda column: (
                (looks_like_id(column) or column.name_words == {"case"})
                and not column.records_author
            )
        ):
            pairs = pl.DataFrame({"id": column.values, "outcome": outcome}).drop_nulls().unique()
            (case_ids if pairs["id"].is_unique().all() else person_ids).append(column)
        self.assign_first(
            "case_id",
            _filter_by_name(case_ids, "case")
            or sorted(case_ids, key=lambda column: -column.distinct_count),
        )
        self.assign_first(
            "counselor", [column for column in person_ids if column.name_words == {"id"}]
        )


def guess_roles(
    profiles: Mapping[str, ColumnProfile], stated_headers: Mapping[str, str], outcome: pl.Series
) -> dict[str, ColumnProfile]:
    """Return the file's column for each matched role, or {} if the table is not a decision log."""
    names = list(profiles)
    roles = {role: profiles[header] for role, header in stated_headers.items()}
    named_roles = set(LOG_COLUMNS) - {"outcome", "model_correct", "final_correct"}
    for role, indices in locate_columns(names, named_roles).items():
        if names[indices[0]] not in stated_headers.values():
            roles.setdefault(role, profiles[names[indices[0]]])
    matcher = _RoleMatcher(profiles, roles)
    matcher.match_levels_by_name()
    if not roles.keys() & {"model_level", "final_level"}:
        matcher.match_levels_by_values()
    if roles.keys() & {"final_level", "final_probability"} or stated_headers:
        matcher.match_remaining_judgements()
    matcher.match_correctness_flags()
    if not stated_headers and not roles.keys() & {
        "final_level",
        "final_probability",
        "final_correct",
    }:
        return {}
    matcher.match_metadata(outcome)
    if not stated_headers and not roles.keys() & {
        "model_level",
        "model_probability",
        "model_correct",
    }:
        return {}
    return {name: roles[name] for name in LOG_COLUMNS if name in roles}
