"""Apply a program's `retention_days` to both its cases and its staff records."""

from dataclasses import dataclass

from finalsay.progress import ProgressCallback
from finalsay.retention import find_expired_cases, purge_expired_cases
from finalsay.service import Service
from finalsay.staff.erasure import purge_staff_records


@dataclass(frozen=True)
class PurgeResult:
    """What a purge erased, or would erase. The field names are those of `purge --json`."""

    program: str
    retention_days: int | None
    erased: int
    """The number of cases."""
    staff_records: int


def purge_program(
    service: Service, name: str, *, actor: str, dry_run: bool, progress: ProgressCallback
) -> PurgeResult:
    """Erase the expired cases and staff records of program `name`. A dry run only counts them."""
    program = service.registry.load_state(name).program
    case_count = 0
    if program.retention_days:
        projection = service.datasets.refresh_projection(name)
        if dry_run:
            case_count = len(find_expired_cases(service.ledger, projection))
        else:
            case_count = purge_expired_cases(
                service.ledger, projection, actor=actor, progress=progress
            )
    staff_count = purge_staff_records(service.ledger, program, actor=actor, dry_run=dry_run)
    return PurgeResult(name, program.retention_days, case_count, staff_count)
