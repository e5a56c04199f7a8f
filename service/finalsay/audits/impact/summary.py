"""Build the finding and the notes of the `impact` audit."""

from finalsay.audits.core.findings import (
    HIGH_IMPORTANCE,
    LOW_IMPORTANCE,
    OVERRELIANCE_NEXT_STEP,
    Conclusion,
    Finding,
    draw_conclusion,
    report_unknown,
)
from finalsay.audits.core.interventions import DatedIntervention
from finalsay.audits.core.outcomes import get_decision_effect_caveat
from finalsay.audits.core.rows import Rows
from finalsay.audits.impact.effects import BASELINE_WEEKS, NO_CONTROLS_REASON, SELECTION_WEEKS
from finalsay.audits.impact.metrics import METRICS
from finalsay.audits.impact.schema import Effect, ImpactFigures
from finalsay.schemas.estimates import Estimate
from finalsay.schemas.fields import normalize_name
from finalsay.text import format_list

_STEEP_FALL = 1 / 3
_NEGLIGIBLE_EFFECTS = {"override_rate": 0.03, "grant_rate": 0.03, "confidence": 0.15}
_NEGLIGIBLE_RELATIVE_TIME = 0.15


def summarize_impact(
    intervention: DatedIntervention, figures: ImpactFigures, confounders: list[str]
) -> Conclusion:
    """Return the audit's finding. `confounders` are other interventions in the treated units."""
    title, effects = f"“{intervention.spec.name}”", dict(figures.effects)
    measured = {name: effect for name, effect in effects.items() if effect.before is not None}
    if not measured:
        return report_unknown(
            f"The effect of {title} is not known yet: {effects['grant_rate'].reason}",
            remedy="More decisions in the offices concerned would settle it",
        )
    if all(effect.reason == NO_CONTROLS_REASON for effect in measured.values()):
        return report_unknown(
            f"What changed after {title} cannot be attributed to it, because {NO_CONTROLS_REASON}",
            *(_describe_change(name, effect) for name, effect in measured.items()),
            remedy="Start the next intervention in some offices before the others",
        )
    stated = {name: effect for name, effect in effects.items() if effect.stated}
    sentences = [_describe_effect(name, effect) for name, effect in stated.items()]
    if diverging := [
        METRICS[name].phrase for name, effect in effects.items() if effect.parallel is False
    ]:
        sentences.append(f"Earlier trends were not parallel in {'; '.join(diverging)}")
    if confounders and stated:
        return report_unknown(
            f"Decisions changed after {title}, but its effect cannot be separated from that of "
            f"{format_list(confounders, 5)}",
            *sentences,
            remedy="Leave more time between interventions in the same offices",
        )
    is_ineffective = not stated and _rules_out_effects(effects)
    if stated:
        lead = f"{title} made a difference, beyond what changed elsewhere"
    elif is_ineffective:
        lead = f"{title} made little or no difference to how counselors decide"
    else:
        lead = f"{title} has had no clear effect so far"
    findings = [_build_change_finding(stated, is_ineffective), *_list_harms(stated)]
    return draw_conclusion(findings, lead, *sentences)


def _rules_out_effects(effects: dict[str, Effect]) -> bool:
    """Return whether every measured figure of behaviour has an interval close around zero."""
    time_limit = _NEGLIGIBLE_RELATIVE_TIME * (effects["median_seconds"].before or 0)
    return all(
        effects[name].is_above(-limit) and effects[name].is_below(limit)
        for name, limit in (_NEGLIGIBLE_EFFECTS | {"median_seconds": time_limit}).items()
        if effects[name].before is not None or name == "grant_rate"
    )


def _build_change_finding(stated: dict[str, Effect], is_ineffective: bool) -> Finding:
    """Return the finding on whether anything changed. Its harm is the absence of an effect."""
    estimate: Estimate = next(iter(stated.values()), Estimate.unknown("no clear effect"))
    return Finding(
        question="whether it changed how counselors decide",
        estimate=estimate,
        threshold=0,
        direction="below" if (estimate.value or 0) > 0 else "above",
        detected=is_ineffective,
        next_step="Check that it was carried out as planned. If it was, try another intervention",
        importance=LOW_IMPORTANCE,
        remedy="More weeks of decisions, or more offices on both sides, would settle it",
    )


def _list_harms(stated: dict[str, Effect]) -> list[Finding]:
    """Return a finding for costlier mistakes, and for each steep fall that suggests rushing."""
    harms = [
        Finding(
            question="whether it made counselors rely more on the advice",
            estimate=effect,
            threshold=0,
            detected=True,
            next_step=OVERRELIANCE_NEXT_STEP,
        )
        for name in ("override_rate", "median_seconds")
        if (effect := stated.get(name)) and effect.is_below(-_STEEP_FALL * (effect.before or 0))
    ]
    if (loss := stated.get("loss")) and loss.is_above(0):
        harms.append(
            Finding(
                question="whether it made mistakes costlier",
                estimate=loss,
                threshold=0,
                detected=True,
                next_step="Review a sample of the cases decided under it, and consider ending it",
                importance=HIGH_IMPORTANCE,
            )
        )
    return harms


def _describe_levels(name: str, effect: Effect) -> str:
    level_format, before = METRICS[name].level_format, effect.before or 0
    levels = (before, before + (effect.treated_change or 0))
    return "from {} to {}".format(*(level_format(level) + level_format.unit for level in levels))


def _describe_change(name: str, effect: Effect) -> str:
    return f"{METRICS[name].phrase} went {_describe_levels(name, effect)}"


def _describe_effect(name: str, effect: Effect) -> str:
    metric, value = METRICS[name], effect.value or 0
    size = metric.change_format(abs(value)).lstrip("+") + metric.change_format.unit
    return (
        f"It {'raised' if value > 0 else 'lowered'} {metric.phrase} by {size} "
        f"(the figure went {_describe_levels(name, effect)})"
    )


def build_notes(
    rows: Rows, intervention: DatedIntervention, figures: ImpactFigures, confounders: list[str]
) -> list[str]:
    """Return the notes on the method, on unknown members and on other interventions."""
    spec = intervention.spec
    notes = [
        f"The weeks from {intervention.start.date()} are compared with the {BASELINE_WEEKS} weeks "
        f"before, less the last {SELECTION_WEEKS}. An effect is stated only if it holds whichever "
        "month of those is left out, because a bad month is often followed by a better one."
    ]
    known_names = set(map(normalize_name, rows.get_categories(spec.unit)))
    if absent := [name for name in spec.offices if normalize_name(name) not in known_names]:
        notes.append(f"No decision is on record for {format_list(absent, 10)}.")
    if confounders:
        notes.append(f"{format_list(confounders, 5)} also started or ended there in these weeks.")
    if figures.effects.loss.value is not None and (caveat := get_decision_effect_caveat(rows)):
        notes.append(caveat)
    return notes
