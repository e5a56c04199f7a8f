"""Webhook delivery from real servers that are killed while sending, all on loopback."""

import time
from contextlib import ExitStack

import pytest

from finalsay.app.service import open_service
from finalsay.client import Client
from finalsay.webhooks.subscriptions import add_webhook, list_webhooks
from tests.faults.load import prepare_service
from tests.support.processes import ServerProcess
from tests.support.receiver import Receiver
from tests.support.toy import make_features


@pytest.mark.parametrize(
    ("settings", "kill_count"),
    [
        ("postgresql", 1),
        pytest.param("sqlite", 4, marks=pytest.mark.long),
        pytest.param("postgresql", 4, marks=pytest.mark.long),
    ],
    indirect=["settings"],
)
def test_no_event_is_lost_to_an_outage_kill_9_or_two_replicas(settings, kill_count):
    key, decided_ids = prepare_service(settings), []

    def decide_cases(server, count):
        with Client(server.url, key) as client:
            toy = client.program("toy")
            for _ in range(count):
                case_id = f"case-{len(decided_ids)}"
                toy.decide(toy.assess(case_id, make_features(), counselor="k1"), "high", 4)
                decided_ids.append(case_id)

    with open_service(settings) as service, Receiver() as receiver, ExitStack() as stack:
        receiver.secret = add_webhook(service.ledger, "toy", receiver.url, actor="test").secret
        for kill_index in range(kill_count):
            with ServerProcess(settings) as server:
                # Kill the server mid-batch, after deliveries whose progress is not saved yet.
                last = f"case-{len(decided_ids) + 20}"

                def respond_and_kill(event, last=last, server=server):
                    if event["case_id"] == last:
                        server.process.kill()
                    return 204, {}

                receiver.respond = lambda event: (503, {})
                decide_cases(server, 30)
                wait_until(lambda: list_webhooks(service.ledger)[0].failures >= 2)
                receiver.respond = respond_and_kill
                if kill_index == 0:
                    receiver.listen()
                server.process.wait(120)
        receiver.respond = lambda event: time.sleep(0.005) or (204, {})
        replicas = [stack.enter_context(ServerProcess(settings)) for _ in range(2)]
        wait_until(lambda: list_webhooks(service.ledger)[0].behind == 0)
        for round_index in range(12):
            decide_cases(replicas[round_index % 2], 5)
            time.sleep(0.25)
        wait_until(lambda: list_webhooks(service.ledger)[0].behind == 0)
        with Client(replicas[0].url, key) as client:
            feed = [event.model_dump(mode="json") for event in client.program("toy").events()]

    assert receiver.first_deliveries == [event for event in feed if event["type"] == "decision"]
    assert [event["case_id"] for event in receiver.first_deliveries] == decided_ids
    assert len(receiver.accepted) > len(decided_ids)
    assert receiver.max_in_flight_count == 1


def wait_until(predicate):
    deadline = time.monotonic() + 120
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.2)
