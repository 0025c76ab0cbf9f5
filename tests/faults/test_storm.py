"""The short form of the fault suite, on Apache Kafka and PostgreSQL."""

import pytest

from tests.faults.storm import POISON, weather


@pytest.mark.timeout(600)
def test_nothing_is_lost_or_reordered_and_only_effects_in_flight_repeat(
    tmp_path, real_kafka, postgres, may_mount
):
    verdict = weather(tmp_path, events=3000, outage=0.3)
    assert verdict.expected == 3300
    assert (verdict.lost, verdict.out_of_order) == (0, 0)
    assert verdict.repeats <= verdict.repeats_allowed
    assert verdict.poison_kept == len(POISON)
    assert verdict.slow_action == ["began", "ended"]
