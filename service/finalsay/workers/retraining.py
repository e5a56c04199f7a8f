"""Jobs for the training feed and candidate models, shared by the API and the CLI.

Reading and fitting run in a worker process. The caller commits the writes, because a low-priority
process must not hold the ledger lock.
"""

from hashlib import sha256
from typing import NamedTuple

from finalsay.cases.idempotency import IdempotencyKey
from finalsay.errors import FinalsayError
from finalsay.ledger.store import Write
from finalsay.program import Program
from finalsay.registry import models
from finalsay.retraining.entries import ExportBody
from finalsay.schemas.comparison import Comparison
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.models import ModelInfo
from finalsay.schemas.training import FeedFormat, TrainingQuery
from finalsay.service import Service
lazy from finalsay.retraining import candidate_evaluation
lazy from finalsay.retraining.candidate_evaluation import compare_with_active
lazy from finalsay.retraining.feed import read_page
lazy from finalsay.retraining.feed_formats import render_page
lazy from finalsay.scoring.card import Candidate
lazy from finalsay.scoring.upload.column_map import parse_uploaded_column_map
lazy from finalsay.scoring.upload.import_model import CheckRows, import_model
lazy from finalsay.tabular.labelled import CheckTable, parse_check_table


class RenderedPage(NamedTuple):
    """One serialized page of the training feed."""

    content: bytes
    row_count: int
    next_cursor: str
    has_more: bool


class ModelUpload(NamedTuple):
    """The contents of a model file, with its optional column map and check rows."""

    file: bytes
    mapping: bytes | None = None
    check: bytes | None = None

    def compute_digests(self) -> list[str]:
        return [sha256(part).hexdigest() for part in self if part is not None]


def render_training_page(
    service: Service, program: str, query: TrainingQuery, output_format: FeedFormat
) -> RenderedPage:
    """Read the page of the training feed that `query` selects, and serialize it."""
    projection = service.datasets.refresh_projection(program)
    page = read_page(service.ledger, projection, query)
    return RenderedPage(
        render_page(page, projection.state, output_format),
        page.rows.height,
        page.next,
        page.has_more,
    )


def log_export(program: str, query: TrainingQuery, row_count: int, actor: str) -> Write[object]:
    """Return the write that logs a training feed export. Commit it before sending the rows."""
    body = ExportBody(
        by=actor, rows=row_count, overrides_only=query.overrides_only, labelled=query.labelled
    )
    return Write(program, lambda transaction: transaction.append_record(EntryKind.EXPORT, body))


def build_uploaded_candidate(service: Service, program: str, upload: ModelUpload) -> Candidate:
    """Load and validate an uploaded model, and compare it with the active model."""
    current_program = service.registry.load_state(program).program
    models.require_hosted(current_program)
    mapping = parse_uploaded_column_map(upload.mapping) if upload.mapping else None
    check = None
    if upload.check is not None:
        table = _read_check_table(upload.check, current_program)
        check = CheckRows(table.features, table.probability, table.outcome, table.groups)
    return attach_comparison(
        service, program, import_model(current_program, upload.file, mapping=mapping, check=check)
    )


def _read_check_table(content: bytes, program: Program) -> CheckTable:
    """Parse uploaded check rows, attributing any error to the request's `check` part."""
    try:
        return parse_check_table(content, "check", program)
    except FinalsayError as error:
        raise type(error)(error.message, "check") from None


def attach_comparison(
    service: Service, program: str, candidate: Candidate, from_export: bool | None = None
) -> Candidate:
    """Return `candidate` with its comparison against the active model, ready to register."""
    return candidate_evaluation.evaluate_candidate(
        service.registry, service.datasets, program, candidate, from_export=from_export
    )


def find_replayed_upload(
    service: Service, program: str, idempotency: IdempotencyKey
) -> ModelInfo | None:
    """Return the model that an earlier request with this idempotency key registered, if any."""
    if idempotency.key is None:
        return None
    with service.registry.open_update(program) as (transaction, state):
        receipt = idempotency.find_original_entry(transaction)
    return receipt and models.describe_model(state, receipt.read_body()["reply"]["model"])


def register_upload(
    service: Service, program: str, candidate: Candidate, actor: str, idempotency: IdempotencyKey
) -> ModelInfo:
    """Register `candidate` as a new model version, at most once for each idempotency key."""
    with service.registry.open_update(program) as (transaction, state):
        if receipt := idempotency.find_original_entry(transaction):
            version = receipt.read_body()["reply"]["model"]
        else:
            version = models.add_model(transaction, state, candidate, actor)
            idempotency.append_receipt(transaction, actor, {"model": version})
    return models.describe_model(service.registry.load_state(program), version)


def compare_with_active_model(service: Service, program: str, version: str) -> Comparison:
    """Compare model `version` with the active model on the best data now available."""
    models.require_compatible_model(service.registry.load_state(program), version)
    return compare_with_active(service.registry, service.datasets, program, version)
