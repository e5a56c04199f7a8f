"""Measure the cost of webhook delivery, and of polling for events after a large import.

    python -m tests.benchmarks.events [--rounds 7] [--seconds 2] [--rows 1000000]

All traffic is on loopback. Each round runs every receiver mode against the same server.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from uuid import uuid4

from finalsay.app.service import open_service
from finalsay.auth.roles import Caller, Role
from finalsay.cases.feed import read_event_page
from finalsay.ledger.transaction import Draft
from finalsay.schemas.entry_kinds import EntryKind
from finalsay.schemas.events import EventQuery
from finalsay.settings import Settings
from finalsay.webhooks.subscriptions import add_webhook, remove_webhook
from tests.support.casework import decide_cases
from tests.support.postgres import Postgres
from tests.support.processes import ServerProcess
from tests.support.receiver import Receiver
from tests.support.toy import Api, install_toy_program, make_toy_table

RECEIVER_HANDLERS = {"none": None, "hangs": lambda event: None, "answers": lambda event: (204, {})}


def read_server_cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_throughput(service, server, seconds):
    """Return the cases per second that four callers complete, and the server CPU per case."""
    api, cpu_start = Api(service, server.client), read_server_cpu_seconds(server)
    api.get_headers("frontend")
    deadline = time.monotonic() + seconds

    def decide_until_deadline(_):
        count = 0
        while time.monotonic() < deadline:
            api.decide(api.assess(case_id=uuid4().hex), "high").raise_for_status()
            count += 1
        return count

    with ThreadPoolExecutor(4) as callers:
        case_count = sum(callers.map(decide_until_deadline, range(4)))
    return case_count / seconds, (read_server_cpu_seconds(server) - cpu_start) / case_count


def measure_with_receiver(service, server, handler, seconds):
    """Measure throughput while `handler` answers webhook requests. None registers no webhook."""
    with Receiver() as receiver:
        if handler is None:
            return measure_throughput(service, server, seconds)
        webhook = add_webhook(service.ledger, "toy", receiver.url, actor="benchmark", after="0")
        receiver.secret, receiver.respond = webhook.secret, handler
        receiver.listen().wait_until(lambda: receiver.requests)
        result = measure_throughput(service, server, seconds)
        remove_webhook(service.ledger, webhook.id, actor="benchmark")
        return result


def benchmark_webhooks(settings, round_count, seconds):
    with open_service(settings, create=True) as service:
        install_toy_program(service)
        with ServerProcess(settings) as server:
            measure_throughput(service, server, seconds)
            results = []
            for _ in range(round_count):
                results.append({})
                for name, handler in RECEIVER_HANDLERS.items():
                    results[-1][name] = measure_with_receiver(service, server, handler, seconds)
                time.sleep(1.5)  # Let the removed webhook's last attempt time out.
    print(f"  no webhook: {median(result['none'][0] for result in results):.0f} cases a second")
    for name in ("hangs", "answers"):
        for index, metric in enumerate(("rate", "server CPU a case")):
            ratios = [result[name][index] / result["none"][index] for result in results]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"  receiver {name}, {metric}: {median(ratios):.2f}x ({spread})", flush=True)


def benchmark_polling(settings, row_count):
    caller = Caller("benchmark", Role.FRONTEND)
    with open_service(settings, create=True) as service:
        install_toy_program(service)

        def poll_events(after, limit=100):
            query = EventQuery(after=after, limit=limit)
            return read_event_page(service.ledger, service.registry, caller, "toy", query)

        def measure_poll_milliseconds(after):
            times = []
            for _ in range(21):
                started = time.perf_counter()
                poll_events(after)
                times.append(time.perf_counter() - started)
            return 1000 * median(times)

        for label, count in (("no", 0), (f"{row_count:,}", row_count)):
            cursor = poll_events("now").next
            with service.ledger.open_transaction("toy") as transaction:
                transaction.append_all(
                    Draft(EntryKind.IMPORTED, "{}", f"{index:x}") for index in range(count)
                )
            empty_page_ms = measure_poll_milliseconds(cursor)
            decide_cases(service, "toy", make_toy_table(500)[0], prefix=label)
            with service.ledger.database.open_connection() as connection:
                connection.exec_driver_sql("ANALYZE" if settings.database_url else "SELECT 1")
            full_page_ms = measure_poll_milliseconds(cursor)
            print(
                f"  {label} imported rows: no events {empty_page_ms:.1f} ms, 100 events "
                f"{full_page_ms:.1f} ms"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Postgres(durable=True) as postgres:
        for store in ("sqlite", "postgresql"):
            print(store, flush=True)
            webhook_settings, polling_settings = (
                Settings(
                    home=Path(directory, name),
                    database_url=postgres.create_database() if store == "postgresql" else None,
                )
                for name in ("deciding", "polling")
            )
            if options.rounds:
                benchmark_webhooks(webhook_settings, options.rounds, options.seconds)
            if options.rows:
                benchmark_polling(polling_settings, options.rows)


if __name__ == "__main__":
    main()
