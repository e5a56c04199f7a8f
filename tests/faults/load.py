"""A load generator that records which decisions the service acknowledged."""

import itertools
import threading
import time
from collections import Counter

from finalsay.app.service import open_service
from finalsay.auth.roles import Role
from finalsay.client import Client
from finalsay.errors import StoreUnavailable, Unreachable
from finalsay.integrity.verification import verify_ledger
from finalsay.schemas.entry_kinds import EntryKind
from tests.support.toy import HIGH, install_toy_program, make_features

MAX_CASE_COUNT = 200_000


def prepare_service(settings, **program):
    """Install the toy program, and return a frontend key."""
    with open_service(settings, create=True) as service:
        install_toy_program(service, **program)
        return service.keys.create_key("load", Role.FRONTEND, actor="test")


class LoadGenerator:
    """Runs client threads that assess and decide cases until the `with` block ends."""

    def __init__(self, url, key, clients=6, replicas=()):
        """Distribute `clients` threads round-robin over `url` and the URLs in `replicas`."""
        urls = itertools.islice(itertools.cycle([url, *replicas]), clients)
        self.acknowledged = {}
        self.refusals = Counter()
        self.response_seconds = []
        self._failures = []
        self._case_counts = Counter()
        self._case_numbers = itertools.count()
        self._stop, self._abandon = threading.Event(), threading.Event()
        self._progress = threading.Condition()
        self._threads = [
            threading.Thread(target=self._run_client, args=(client_url, key)) for client_url in urls
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, error_type, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join(0 if error_type else 60)
        self._abandon.set()
        for thread in self._threads:
            thread.join()
        assert error_type or not self._failures, self._failures

    def wait_for_decisions(self, count):
        target = len(self.acknowledged) + count
        self._wait_until(lambda: len(self.acknowledged) >= target)

    def wait_for_every_client(self):
        """Wait until each client has completed a case that it started after this call."""
        targets = {thread: self._case_counts[thread] + 2 for thread in self._threads}
        self._wait_until(
            lambda: all(self._case_counts[thread] >= target for thread, target in targets.items())
        )

    def wait_for_refusals(self, count):
        target = self.refusals[StoreUnavailable] + count
        self._wait_until(lambda: self.refusals[StoreUnavailable] >= target)

    def _wait_until(self, predicate):
        with self._progress:
            assert self._progress.wait_for(lambda: predicate() or self._failures, timeout=120)
        assert not self._failures, self._failures

    def _run_client(self, url, key):
        try:
            with Client(url, key, retries=0) as client:
                while (
                    not self._stop.is_set()
                    and (number := next(self._case_numbers)) < MAX_CASE_COUNT
                ):
                    self._decide_case(client.program("toy"), f"case-{number}")
        except Exception as error:
            self._failures.append(error)

    def _decide_case(self, toy, case_id):
        idempotency = {"idempotency_key": case_id}
        assessment = self._call_with_retries(
            toy.assess, case_id, make_features(HIGH), counselor="k1", **idempotency
        )
        decided = self._call_with_retries(toy.decide, assessment, "low", 4, **idempotency)
        with self._progress:
            self.acknowledged[case_id] = decided.id
            self._case_counts[threading.current_thread()] += 1
            self._progress.notify_all()

    def _call_with_retries(self, call, *arguments, **options):
        while True:
            started_at = time.monotonic()
            try:
                return call(*arguments, **options)
            except (StoreUnavailable, Unreachable) as error:
                with self._progress:
                    self.refusals[type(error)] += 1
                    self._progress.notify_all()
                if self._abandon.wait(0.05):
                    raise
            finally:
                self.response_seconds.append(time.monotonic() - started_at)


def assert_writes_stored_exactly_once(settings, load):
    """Assert that the ledger verifies, and has each acknowledged case exactly once."""
    with open_service(settings) as service:
        with service.ledger.open_repository("toy") as repository:
            assessments = repository.list_by_kinds([EntryKind.ASSESSMENT])
            decisions = repository.list_by_kinds([EntryKind.DECISION])
        logged = sorted(
            (entry.case_id, f"{entry.case_ref}-{entry.position}") for entry in assessments
        )
        assert logged == sorted(load.acknowledged.items())
        assert sorted(entry.parent for entry in decisions) == [
            entry.position for entry in assessments
        ]
        assert not any(result.fault for result in verify_ledger(service.ledger.database))
