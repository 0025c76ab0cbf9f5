"""The values that some fields can have, so that a pattern which matches none of them is warned of."""

from mcl_actions.changes.kinds import KINDS


def _split(text: str) -> tuple[str, ...]:
    return tuple(text.split())


CHOICES = {
    "origin": _split("ui ingestion api self"),
    "op": _split("add remove replace"),
    "level": _split("task flow"),
    "result": _split("SUCCESS FAILURE ERROR"),
    "data_type": _split("boolean fixed string bytes number date time enum null map array union record"),
    "env": _split("PROD DEV TEST QA UAT EI PRE STG NON_PROD CORP RVW PRD TST SIT SBX SANDBOX CERT"),
    "aspect": tuple(sorted({aspect for kind in KINDS.values() for aspect in kind.aspects or ()})),
    "type": _split("""
        application assertion businessAttribute chart container corpGroup corpuser dashboard dataContract
        dataFlow dataHubAccessToken dataHubConnection dataHubExecutionRequest dataHubIngestionSource
        dataHubPolicy dataHubRole dataHubSecret dataHubView dataJob dataPlatform dataPlatformInstance
        dataProcess dataProcessInstance dataProduct dataset document domain erModelRelationship form
        glossaryNode glossaryTerm incident mlFeature mlFeatureTable mlModel mlModelDeployment mlModelGroup
        mlPrimaryKey notebook ownershipType platformResource post query role schemaField structuredProperty
        tag test versionSet
    """),
}
