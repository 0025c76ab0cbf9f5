"""Secrets, and what is done with a service's reply before anyone sees it."""

import sys

import pytest

from mcl_actions.delivery.failures import reason_of
from mcl_actions.errors import Misconfigured, Unavailable, http_failure
from mcl_actions.secrets import Secret, SecretSource, conceal, redact


def test_a_fixed_secret_stays_masked_however_often_others_rotate():
    Secret("xoxb-fixed-token")
    for number in range(3000):
        conceal(f"rotated/{number:08}", rotates=True)
    assert redact("xoxb-fixed-token, then rotated/00002999") == "***, then ***"


@pytest.mark.parametrize("padding", [455, 955])
def test_a_long_reply_is_masked_before_it_is_cut(padding):
    token = "xoxb-" + "A1b2C3d4" * 6
    Secret(token)
    assert "A1b2" not in reason_of(http_failure("it", 400, "." * padding + token))


@pytest.mark.parametrize("value", ["soon", "-5", "1 Jan 2020 00:00:00 +9999999999999999999"])
def test_a_retry_after_that_makes_no_sense_is_ignored(value):
    failure = http_failure("it", 503, "", value)
    assert (type(failure), failure.retry_after) == (Unavailable, None)


async def test_a_commands_secret_is_kept_for_its_ttl_and_a_failure_shows_none_of_its_output(tmp_path):
    script = "import sys; print(open('value').read()); sys.exit(len(sys.argv) - 1)"
    (tmp_path / "value").write_text("first-value")
    secret = Secret(SecretSource(command=[sys.executable, "-c", script]), tmp_path)
    assert await secret.reveal() == "first-value"
    (tmp_path / "value").write_text("second-value")
    assert await secret.reveal() == "first-value"

    failing = Secret(SecretSource(command=[sys.executable, "-c", script, "fail"]), tmp_path)
    with pytest.raises(Misconfigured, match="exited with 1") as raised:
        await failing.reveal()
    assert "second-value" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "token").write_bytes("s3cr3t-value\r\n".encode(encoding))
    assert await Secret(SecretSource(file="token"), tmp_path).reveal() == "s3cr3t-value"
