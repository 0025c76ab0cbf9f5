"""Rules in the real worker, on Kafka."""

from tests.findings.support import ORDERS, own, rule, told
from tests.rig.waiting import eventually
from tests.rig.worker import command, json_lines
from tests.runtime.conftest import site  # noqa: F401


def test_a_rule_through_a_change_a_scan_a_broken_edit_and_its_removal(site, inbox):  # noqa: F811
    datahub, file = site.datahub, site.root / "pipelines/pipeline-0.yaml"
    own(datahub, "ann")
    with site.worker(rule(), "{name: other, when: tag.added, do: [log]}") as worker:
        worker.wait_until_ready()
        own(datahub)
        eventually(lambda: told(inbox) == ["opened"])
        assert worker.metric("findings", pipeline="owned", status="open") == 1
        assert 0 <= worker.metric("scan_age_seconds", pipeline="owned") < 120

        datahub.fail(503, path="entitiesV2")
        own(datahub, urn=ORDERS.replace("orders", "users"))
        worker.wait_for_problem("judging is paused")
        datahub.recover()
        scan = command("scan", "-w", site.root)
        assert (scan.returncode, "executions" in scan.stdout) == (0, False), scan.stderr
        eventually(lambda: told(inbox) == ["opened"] * 2)

        file.write_text(rule() + "wehre: {}")
        worker.wait_for_problem("keeps its last good version")
        own(datahub, "bob")
        eventually(lambda: told(inbox)[2:] == ["closed"])
        assert worker.metric("findings", pipeline="owned", status="open") == 1

        file.unlink()
        worker.wait_for_problem("owned: the rule is missing")
        assert told(inbox)[2:] == ["closed"]
        command("findings", "retire", "owned", "-w", site.root)
        eventually(lambda: told(inbox)[2:] == ["closed"] * 2)
        assert worker.wait_until_ready().metric("scan_age_seconds") is None
    closed = json_lines("findings", "list", "-w", site.root, "--status", "closed")
    assert [each["reason"] for each in closed] == ["fixed", "rule_removed"]
