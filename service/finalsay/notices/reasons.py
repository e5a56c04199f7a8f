"""Select the factors that counted against a person, and the feature values that may be printed."""

from collections.abc import Mapping
from dataclasses import dataclass

from finalsay.cases.events.definition import CaseDetails
from finalsay.i18n.localized_text import localize
from finalsay.program import FeatureValue, Program
from finalsay.program.features import Feature
from finalsay.program.formatting import format_feature_label

MAX_REASON_COUNT = 4


@dataclass(frozen=True)
class Disclosure:
    """The `reason` and `disclose` keys that apply to a case's features."""

    decided_under: Program
    current: Program

    def is_disclosed(self, name: str) -> bool:
        """Return whether both program versions allow the value of feature `name` to be printed."""
        return all(feature.disclose for feature in self._list_declarations(name))

    def get_reason_label(self, name: str) -> str | None:
        """Return the `reason` of feature `name`, from the newest version that declares it."""
        return next((feature.reason for feature in self._list_declarations(name)), None)

    def _list_declarations(self, name: str) -> list[Feature]:
        programs = (self.current, self.decided_under)
        return [program.features[name] for program in programs if name in program.features]


@dataclass(frozen=True)
class Reason:
    """One feature that counted against the person, or all those that share a `reason` label."""

    label: str
    feature: str | None
    """The feature whose value is printed. None for a `reason` label or an undisclosed value."""


def select_reasons(details: CaseDetails, disclosure: Disclosure) -> list[Reason]:
    """Return the stored factors that moved the advice towards a denial, strongest first.

    Features that share a `reason` label count as one factor, with the sum of their contributions.
    """
    program = disclosure.decided_under
    if factor_sets := details.get("factor_sets"):
        # A balanced display holds fewer adverse factors than the set for the level.
        details = factor_sets["by_level"]
    # Where the benefit goes to people at high risk, a factor that lowers the risk is adverse.
    adverse_effect, adverse_sign = ("raises", 1) if program.grants_low else ("lowers", -1)
    reasons = [_build_reason(name, disclosure) for name in details.get("factors", ())]
    if "contributions" in details:
        totals: dict[Reason, float] = dict.fromkeys(reasons, 0.0)
        for reason, contribution in zip(reasons, details["contributions"], strict=True):
            totals[reason] += adverse_sign * contribution
        adverse = [reason for reason in totals if totals[reason] > 0]
        adverse.sort(key=totals.__getitem__, reverse=True)
    else:
        # A caller's reason codes are stored strongest first.
        effects = zip(reasons, details.get("effects", ()), strict=True)
        adverse = [*dict.fromkeys(reason for reason, effect in effects if effect == adverse_effect)]
    return adverse[:MAX_REASON_COUNT]


def select_disclosed_values(
    features: Mapping[str, FeatureValue], disclosure: Disclosure
) -> dict[str, FeatureValue]:
    """Return `features` without those whose value may not be printed."""
    return {name: value for name, value in features.items() if disclosure.is_disclosed(name)}


def _build_reason(name: str, disclosure: Disclosure) -> Reason:
    if shared_label := disclosure.get_reason_label(name):
        return Reason(localize(shared_label), None)
    label = format_feature_label(name, disclosure.decided_under)
    return Reason(label, name if disclosure.is_disclosed(name) else None)
