"""Apply staff privacy to a dataset, so that no audit holds a name that it may not report."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from finalsay.audits.core.dataset import AuditDataset
from finalsay.audits.core.rows import encode_categories
from finalsay.auth.staff_privacy import StaffPrivacy
from finalsay.program.spec import Privacy, Program
from finalsay.schemas.estimates import MISSING
from finalsay.schemas.fields import normalize_name


def apply_staff_privacy(
    dataset: AuditDataset, privacy: StaffPrivacy, staff_names: Sequence[str] = ()
) -> AuditDataset:
    """Return `dataset` with counselors' names replaced as `privacy` requires.

    Hidden counselors get pseudonyms too, because intervals are clustered by counselor.
    `staff_names` are redacted from the reasons, which can be free text.
    """
    section = Privacy(counselors=privacy.setting)
    if dataset.program.privacy != section:
        dataset = replace(dataset, program=dataset.program.model_copy(update={"privacy": section}))
    if privacy.shows_names:
        return dataset
    masked = replace(dataset, memo=dataset.memoize(privacy.setting, dict))

    def build_pseudonym_column() -> pl.Series:
        codes, names = encode_categories(dataset.rows["counselor"])
        pseudonyms = [privacy.derive_pseudonym(name) for name in names[:-1]]
        # Seeded draws depend on these codes. Reusing them keeps every figure the same as with real
        # names.
        masked.memo["codes", "counselor"] = codes, [*pseudonyms, MISSING]
        return pl.Series("counselor", [*pseudonyms, None], pl.String).gather(codes)

    column = masked.memoize("pseudonyms", build_pseudonym_column)
    reasons = masked.memoize(
        f"reasons without {len(staff_names)} names",
        lambda: _redact_reasons(dataset.rows["reason"], privacy, staff_names),
    )
    program = _mask_intervention_members(dataset, privacy)
    return replace(masked, program=program, rows=dataset.rows.with_columns(column, reasons))


def _mask_intervention_members(dataset: AuditDataset, privacy: StaffPrivacy) -> Program:
    """Return the program with its interventions' counselors under the rows' pseudonyms."""
    program = dataset.program
    if not any(intervention.counselors for intervention in program.interventions):
        return program
    names = dataset.rows["counselor"].drop_nulls().unique()
    spellings = {normalize_name(name): name for name in names}
    interventions = []
    for intervention in program.interventions:
        members = (spellings.get(normalize_name(name), name) for name in intervention.counselors)
        pseudonyms = list(map(privacy.derive_pseudonym, members))
        interventions.append(intervention.model_copy(update={"counselors": pseudonyms}))
    return program.model_copy(update={"interventions": interventions})


def _redact_reasons(
    reasons: pl.Series, privacy: StaffPrivacy, staff_names: Sequence[str]
) -> pl.Series:
    texts = reasons.drop_nulls().unique()
    # Search for all names at once first, because redaction tests them one at a time.
    if not (patterns := [name.strip().lower() for name in staff_names]):
        return reasons
    texts = texts.filter(texts.str.to_lowercase().str.contains_any(patterns))
    return reasons.replace({text: privacy.redact_names(text, staff_names) for text in texts})
