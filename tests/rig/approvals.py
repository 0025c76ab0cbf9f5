"""A pipeline that asks before it tags a column, and short ways to set it off and to answer it."""

from mcl_actions.store import approvals, deciding
from mcl_actions.store.approvals import GATHER_FOR, ApprovalStatus, Search
from tests.rig import mcl

ORDERS = mcl.dataset()
ANN = "U0ANN00001"


def suggesting(approve="'@ann'", more=""):
    steps = f"[{{add_tag: {{tag: pii, target: column}}, approve: {approve}}}, {more}]"
    return f"{{name: pii, when: {{change: column.added, column: '*mail'}}, do: {steps}}}"


def with_buttons(inbox, **more):
    return {"connections": {"slack": {"slack": {"app_token": inbox.slack_app_token}}}, **more}


def hire_ann(datahub):
    datahub.put("urn:li:corpuser:ann", "corpUserInfo", {"active": True, "displayName": "Ann Archer"})
    datahub.put("urn:li:corpuser:ann", "corpUserEditableInfo", {"slack": ANN})


def set_columns(datahub, *columns, urn=ORDERS):
    datahub.put(urn, "schemaMetadata", mcl.schema("id", *columns))


async def suggest(rig, datahub, *columns, urn=ORDERS):
    """Returns the requests that then wait, once their messages have gone."""
    set_columns(datahub, *columns, urn=urn)
    await rig.follow()
    await rig.advance(GATHER_FOR)
    return waiting(rig)


def waiting(rig):
    return rig.database.read_now(lambda tx: approvals.find(tx, Search(is_waiting=True)))


def outcomes(rig):
    return [each.outcome for each in rig.database.read_now(lambda tx: approvals.find(tx, Search()))][::-1]


def decide(rig, asked, verdict, who="olga", addresses=None, only=None):
    """Without `addresses`, as an operator. `only` are the places of the effects that get a yes."""
    answers = {each.request.id: deciding.Answer(ApprovalStatus(verdict), only=only) for each in asked}
    decider = deciding.Decider(who, addresses or (), is_operator=addresses is None)
    return rig.database.write_now(lambda tx: deciding.decide(tx, answers, decider)).sentence


def reopen(rig, asked, who="olga"):
    decider = deciding.Decider(who, is_operator=True)
    return rig.database.write_now(lambda tx: deciding.reopen(tx, asked.request.id, decider))


def tagged_columns(datahub, urn=ORDERS):
    entries = (datahub.get(urn, "editableSchemaMetadata") or {}).get("editableSchemaFieldInfo", ())
    return sorted(each["fieldPath"] for each in entries if each.get("globalTags", {}).get("tags"))
