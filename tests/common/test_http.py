import threading
import time

import httpx
import pytest

from relgauge.common import http
from relgauge.common.http import RequestFailed, RetryPolicy, ServiceDown, TransientError, transient_error


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(http, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(http, "LONGEST_PAUSE", 0.01)


def answering(*statuses, headers=None):
    """An attempt that meets these statuses in turn, and then the last one for ever. None is no connection."""

    def attempt():
        attempt.times.append(time.monotonic())
        status = statuses[min(len(attempt.times), len(statuses)) - 1]
        if status is None:
            raise TransientError("no connection", busy=True, reached=False)
        if error := transient_error(httpx.Response(status, headers=headers), f"HTTP {status}"):
            raise error
        return status

    attempt.times = []
    return attempt


def test_an_overloaded_service_gets_many_tries_and_a_failing_request_a_few():
    policy = RetryPolicy(patience=30)
    assert policy.call(answering(*[503, 429, None] * 3, 200)) == 200
    assert policy.call(answering(404, 200)) == 404
    with pytest.raises(RequestFailed, match="HTTP 500") as raised:
        policy.call(attempt := answering(500))
    assert (raised.type, len(attempt.times)) == (RequestFailed, http.FEW_TRIES)


def test_a_wrong_address_fails_soon_and_an_outage_after_the_patience():
    with pytest.raises(ServiceDown, match="no connection"):
        RetryPolicy(patience=30).call(attempt := answering(None))
    assert len(attempt.times) == http.FEW_TRIES
    began = time.monotonic()
    with pytest.raises(ServiceDown, match="HTTP 503"):
        RetryPolicy(patience=0.1).call(answering(503))
    assert time.monotonic() - began >= 0.1


def test_while_others_are_answered_the_service_is_not_down_and_a_rate_limit_is_waited_out():
    policy = RetryPolicy(patience=0.1)

    def beside_others(attempt):
        return lambda: policy.call(answering(200)) and attempt()

    with pytest.raises(RequestFailed) as raised:
        policy.call(beside_others(answering(503)))
    assert raised.type is RequestFailed
    assert policy.call(beside_others(answering(*[429] * 20, 200))) == 200


def test_retry_after_and_the_rate_space_the_attempts_and_a_stop_ends_the_wait():
    RetryPolicy(patience=30).call(attempt := answering(429, 200, headers={"Retry-After": "0.2"}))
    assert attempt.times[1] - attempt.times[0] >= 0.2
    policy, attempt, began = RetryPolicy(patience=30, rate=50), answering(200), time.monotonic()
    assert [policy.call(attempt) for _ in range(6)] == [200] * 6
    assert time.monotonic() - began >= 0.1
    threading.Timer(0.05, (stopped := threading.Event()).set).start()
    with pytest.raises(RequestFailed, match="stopped"):
        policy.call(answering(429, headers={"Retry-After": "25"}), stopped=stopped)
