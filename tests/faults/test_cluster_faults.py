"""Two replicas on PostgreSQL with a synchronous standby, under a random sequence of faults.

FAULT_ROUNDS sets the number of rounds of the long form.
"""

import itertools
import os
import random
import signal
from contextlib import ExitStack

import pytest

from finalsay.settings import Settings
from tests.faults.load import LoadGenerator, assert_writes_stored_exactly_once, prepare_service
from tests.support.postgres import Postgres, build_multi_host_url, wait_until
from tests.support.processes import ServerProcess

FAULTS = (
    "kill_a_replica",
    "freeze_a_replica",
    "crash_the_primary",
    "promote_the_standby",
    "freeze_the_primary",
)
LONG_ROUND_COUNT = int(os.environ.get("FAULT_ROUNDS", "200"))
TIMEOUT_VARIABLES = {"FINALSAY_DATABASE_TIMEOUT_SECONDS": "3", "FINALSAY_LOCK_TIMEOUT_SECONDS": "8"}
# A request may wait for a frozen replica, then for the database, and then for its write's timeout.
MAX_RESPONSE_SECONDS = 30


class Cluster:
    def __init__(self, stack, home):
        self.stack, self.random = stack, random.Random(0)
        self.primary = stack.enter_context(Postgres())
        self.standby = stack.enter_context(Postgres(primary=self.primary))
        for server in (self.primary, self.standby):
            server.require_synchronous_standby()
        url = build_multi_host_url(self.primary.port, self.standby.port)
        self.settings = Settings(home=home, database_url=url)
        key = prepare_service(self.settings)
        self.replicas = [
            stack.enter_context(ServerProcess(self.settings, **TIMEOUT_VARIABLES)) for _ in range(2)
        ]
        self.load = LoadGenerator(self.replicas[0].url, key, replicas=[self.replicas[1].url])

    def kill_a_replica(self):
        self.random.shuffle(self.replicas)
        killed = self.replicas.pop()
        killed.process.kill()
        killed.process.wait()
        self.replicas.append(
            self.stack.enter_context(
                ServerProcess(self.settings, port=killed.port, **TIMEOUT_VARIABLES)
            )
        )

    def freeze_a_replica(self):
        frozen = self.random.choice(self.replicas).process
        frozen.send_signal(signal.SIGSTOP)
        try:
            self.load.wait_for_decisions(20)
        finally:
            frozen.send_signal(signal.SIGCONT)

    def crash_the_primary(self):
        self.primary.stop("immediate")
        self.primary.start()

    def promote_the_standby(self):
        self.primary.__exit__()
        self.standby.promote()
        self.replace_old_primary()

    def freeze_the_primary(self):
        """Freeze it during a COMMIT, and keep it frozen until both replicas have failed over."""
        self.standby.stop()
        wait_until(self.primary.has_commit_waiting_for_standby)
        self.primary.freeze()
        self.standby.start()
        self.standby.promote()
        self.standby.execute("ALTER SYSTEM RESET synchronous_standby_names")
        self.standby.execute("SELECT pg_reload_conf()")
        self.load.wait_for_every_client()
        self.primary.__exit__()
        self.standby.require_synchronous_standby()
        self.replace_old_primary()

    def replace_old_primary(self):
        port, self.primary = self.primary.port, self.standby
        self.standby = self.stack.enter_context(Postgres(primary=self.primary, port=port))
        # A standby may be promoted only once it has every acknowledged write.
        self.load.wait_for_every_client()


@pytest.mark.parametrize(
    "round_count",
    [pytest.param(len(FAULTS), id="quick"), pytest.param(LONG_ROUND_COUNT, marks=pytest.mark.long)],
)
def test_no_acknowledged_write_is_lost_or_duplicated(tmp_path, round_count):
    with ExitStack() as stack:
        cluster = Cluster(stack, tmp_path)
        faults = list(itertools.islice(itertools.cycle(FAULTS), round_count))
        cluster.random.shuffle(faults)
        with cluster.load as load:
            for fault in faults:
                load.wait_for_decisions(cluster.random.randint(10, 40))
                getattr(cluster, fault)()
            load.wait_for_decisions(20)
        assert_writes_stored_exactly_once(cluster.settings, load)
        # The quick form makes no timing assertion, so that a busy machine cannot fail it.
        if round_count > len(FAULTS):
            assert max(load.response_seconds) < MAX_RESPONSE_SECONDS
