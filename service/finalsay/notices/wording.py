"""Word a notice's facts for a reader without statistics.

Every message is a whole sentence with named placeholders, so that it can be translated. The
program's own `[wording]` appears only as the value of a label, where it needs no inflection.
"""

from datetime import datetime

from finalsay.i18n import gettext as _
from finalsay.i18n.formats import format_date, format_percent
from finalsay.i18n.localized_text import localize
from finalsay.i18n.translation import get_language
from finalsay.notices.facts import AdviceFacts, DecisionFacts, NoticeFacts
from finalsay.notices.rendering import format_plain_text
from finalsay.program.formatting import (
    format_feature_label,
    format_feature_value,
    format_level,
    format_risk,
    localize_wording,
)
from finalsay.program.spec import Wording
from finalsay.schemas.assessments import SYSTEM_BASES, Basis
from finalsay.schemas.notices import Notice, NoticeItem, NoticeSection
from finalsay.text import capitalize_first


def compose_notice(facts: NoticeFacts) -> Notice:
    """Return the notice that states `facts`, in the active language."""
    decision, reasons = facts.decision, _list_reason_items(facts)
    sections = [_build_summary(facts)]
    if decision:
        title = _("Notice of decision")
        sections += [
            _build_decision_section(facts, decision),
            _build_reason_section(facts, decision),
            _build_factor_section(reasons),
            _build_model_section(facts, decision),
            _build_appeal_section(facts, decision),
            _build_details_section(facts),
        ]
    else:
        title = _("Notice about your case")
        sections.append(_build_undecided_section(facts))
    sections = [section for section in sections if section.paragraphs or section.items]
    issuer = localize(facts.current_program.title or facts.current_program.name)
    return Notice(
        case_id=facts.case_id,
        status="decided" if decision else "withdrawn" if facts.withdrawn_at else "pending",
        grant=decision.grant if decision else None,
        basis=decision.basis if decision else None,
        level=decision.level if decision else None,
        decided_at=decision.decided_at if decision else None,
        reasons=reasons,
        public_reason=next(iter(_list_public_reasons(facts, decision)), None) if decision else None,
        threshold=facts.advice.threshold if facts.advice else None,
        language=get_language(),
        title=title,
        issuer=issuer,
        sections=sections,
        text=format_plain_text(issuer, title, sections),
    )


def _format_day(facts: NoticeFacts, time: datetime) -> str:
    """Return the date of `time` in the program's time zone."""
    return format_date(time.astimezone(facts.current_program.zone).date(), "long")


def _list_items(values_by_label: dict[str, str | None]) -> list[NoticeItem]:
    """Return an item for each label that has a value."""
    return [
        NoticeItem(label=label, value=value) for label, value in values_by_label.items() if value
    ]


def _build_summary(facts: NoticeFacts) -> NoticeSection:
    values: dict[str, str | None] = {}
    if decision := facts.decision:
        values = {
            _("Decision"): _("Granted") if decision.grant else _("Not granted"),
            _("Level of risk"): None if decision.basis == "rule" else format_level(decision.level),
            _("Date"): _format_day(facts, decision.decided_at) if decision.decided_at else None,
            _("Decided by"): decision.decided_by,
        }
    values |= {_("Case reference"): facts.case_id, _("Office"): facts.office}
    wording, defaults = facts.current_program.wording, Wording()
    if wording.benefit != defaults.benefit:
        values[_("What the case is for")] = capitalize_first(localize(wording.benefit))
    if wording.risk != defaults.risk:
        values[_("The risk that we look at")] = capitalize_first(localize(wording.risk))
    description = facts.current_program.description if wording.risk == defaults.risk else None
    return NoticeSection(
        name="summary",
        paragraphs=[localize(description)] if description else [],
        items=_list_items(values),
    )


def _build_undecided_section(facts: NoticeFacts) -> NoticeSection:
    paragraphs = [_("No decision has been made on this case yet.")]
    if facts.withdrawn_at:
        message = _("This case was withdrawn on {date}. It is closed without a decision.")
        paragraphs = [
            message.format(date=_format_day(facts, facts.withdrawn_at)),
            _("If that is a mistake, contact the office and give the case reference."),
        ]
    return NoticeSection(name="decision", paragraphs=paragraphs)


def _describe_basis(basis: Basis) -> str:
    return {
        "counselor": _("A counselor made this decision."),
        "supervisor": _("A supervisor made this decision."),
        "confirmation": _(
            "A supervisor made this decision. A grant had been advised or given before, so a "
            "counselor could not deny this case."
        ),
        "exception": _("A supervisor made this decision, as an exception to the usual policy."),
        "ruling": _("A supervisor made this decision, as a ruling on your appeal."),
        "imported": _("This decision was recorded in another system, and copied from there."),
        "automatic": _("No person made this decision. It follows from a computer model's advice."),
        "rule": _("No person made this decision. It follows from a fixed rule of the program."),
    }[basis]


def _build_decision_section(facts: NoticeFacts, decision: DecisionFacts) -> NoticeSection:
    sentences = [_describe_basis(decision.basis)]
    if decision.is_approved:
        sentences.append(_("A supervisor approved it."))
    if facts.ruled_appeal_at:
        message = (
            _("Your appeal of {date} was upheld.")
            if decision.grant
            else _("Your appeal of {date} was refused.")
        )
        sentences.append(message.format(date=_format_day(facts, facts.ruled_appeal_at)))
    if decision.by_lottery:
        sentences.append(
            _(
                "The level that was chosen means a denial, but a few denials are granted by "
                "lottery, and this case was drawn."
            )
        )
    if facts.level_was_fixed:
        sentences.append(_("The program's policy let the counselor choose only the model's level."))
    elif facts.had_dissent:
        sentences.append(_("Another level was proposed, which the program's policy did not allow."))
    if decision.is_correction:
        sentences.append(_("This decision replaces an earlier one."))
    if facts.is_being_corrected:
        sentences.append(
            _("The case has been opened again. This decision stands unless a new one replaces it.")
        )
    return NoticeSection(
        name="decision", heading=_("Who decided"), paragraphs=[" ".join(sentences)]
    )


def _list_public_reasons(facts: NoticeFacts, decision: DecisionFacts) -> list[str]:
    """Return the decider's reason for a denial, then a deny rule's in the notice's language."""
    if facts.rule_reason is None:
        return [decision.public_reason] if decision.public_reason else []
    # A rule's denial stores its reason too, but in one language only.
    own_reason = None if decision.basis == "rule" else decision.public_reason
    return [*dict.fromkeys(filter(None, (own_reason, localize(facts.rule_reason))))]


def _build_reason_section(facts: NoticeFacts, decision: DecisionFacts) -> NoticeSection:
    """Return the decider's reason for a denial, which factors replace except in a ruling."""
    section = NoticeSection(name="reason", heading=_("The reason for this decision"))
    has_factors = bool(facts.reasons) or facts.reasons_withheld
    if public_reasons := _list_public_reasons(facts, decision):
        section.paragraphs += public_reasons
    elif not decision.grant and (decision.basis == "ruling" or not has_factors):
        section.paragraphs.append(
            _(
                "No reason was recorded for this notice. To ask for the reason, contact the office "
                "and give the case reference."
            )
        )
    if facts.reasons_withheld:
        section.paragraphs.append(
            _(
                "This copy is incomplete, because the counselor may not see the model's factors. A "
                "supervisor can print the notice with them."
            )
        )
    return section


def _list_reason_items(facts: NoticeFacts) -> list[NoticeItem]:
    return [
        NoticeItem(
            label=reason.label, value=reason.feature and _format_value(facts, reason.feature)
        )
        for reason in facts.reasons
    ]


def _format_value(facts: NoticeFacts, feature: str) -> str:
    return format_feature_value(facts.features.get(feature), facts.program, feature)


def _build_factor_section(reasons: list[NoticeItem]) -> NoticeSection:
    introduction = _(
        "These details counted most against you in the model's advice, strongest first. Changing "
        "one need not change the result."
    )
    return NoticeSection(
        name="factors",
        heading=_("What counted against you"),
        paragraphs=[introduction] if reasons else [],
        items=reasons,
    )


def _build_model_section(facts: NoticeFacts, decision: DecisionFacts) -> NoticeSection:
    if facts.advice:
        sentences = _describe_advice(facts, facts.advice, decision)
    elif facts.advice_was_suspended:
        sentences = [
            _(
                "A computer model's advice was shown on this case, but the model was suspended "
                "before the decision was made."
            )
        ]
    else:
        sentences = [_("The decision was made without a model's advice.")]
    return NoticeSection(
        name="model", heading=_("The model's part"), paragraphs=[" ".join(sentences)]
    )


def _describe_advice(facts: NoticeFacts, advice: AdviceFacts, decision: DecisionFacts) -> list[str]:
    message = (
        _("A computer model advised a grant, at the level {level}.")
        if advice.grant
        else _("A computer model advised a denial, at the level {level}.")
    )
    sentences = [message.format(level=format_level(advice.level))]
    if advice.probability is not None:
        risk = format_risk(advice.probability, facts.program)
        sentences.append(_("It estimated the risk at {risk}.").format(risk=risk))
    if advice.threshold is not None:
        message = (
            _("Its advice is a denial if the risk is {threshold} or more.")
            if facts.program.grants_low
            else _("Its advice is a denial if the risk is below {threshold}.")
        )
        sentences.append(message.format(threshold=format_percent(advice.threshold)))
    if advice.level != decision.level:
        sentences.append(_("The final level differs from the model's."))
    if facts.reasons and advice.factors_shown is False and decision.basis != "automatic":
        sentences.append(_("The counselor was not shown which details counted against you."))
    return sentences


def _build_appeal_section(facts: NoticeFacts, decision: DecisionFacts) -> NoticeSection:
    paragraphs = []
    if facts.open_appeal_at:
        heading = _("Your appeal")
        message = _("We recorded your appeal on {date}. It waits for a supervisor's ruling.")
        paragraphs.append(message.format(date=_format_day(facts, facts.open_appeal_at)))
    elif decision.grant:
        heading = _("If something is wrong")
        if facts.lapsed_appeal_at:
            message = _("Your appeal of {date} needs no ruling, because the case has been granted.")
            paragraphs.append(message.format(date=_format_day(facts, facts.lapsed_appeal_at)))
    else:
        if decision.basis in SYSTEM_BASES:
            paragraphs.append(_("You can ask for a person to review this decision, by appealing."))
        is_ruling = decision.basis == "ruling"
        heading = _("If you disagree with this ruling") if is_ruling else _("How to appeal")
        paragraphs.append(
            localize_wording(facts.current_program).appeal
            or _("To appeal, contact the office that handled this case.")
        )
    paragraphs.append(
        _(
            "Tell the office if a detail is wrong, or if you want the decision explained. Give the "
            "case reference, {case_id}."
        ).format(case_id=facts.case_id)
    )
    return NoticeSection(name="appeal", heading=heading, paragraphs=paragraphs)


def _build_details_section(facts: NoticeFacts) -> NoticeSection:
    section = NoticeSection(name="details", heading=_("The details on record"))
    for name in facts.features:
        label = format_feature_label(name, facts.program)
        if name in facts.unused_features:
            label = _("{label} (not used by the model)").format(label=label)
        section.items.append(NoticeItem(label=label, value=_format_value(facts, name)))
    if facts.has_undisclosed_features:
        section.paragraphs.append(_("Some details on record are not printed here."))
    return section
