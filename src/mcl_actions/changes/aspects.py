"""Which of DataHub's aspects carry what."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


KEYS = frozenset(
    f"{entity}Key"
    for entity in _names("""
        aiAgent agentSkill api application assertion businessAttribute chart container corpGroup corpUser
        dashboard dataContract dataFlow dataJob dataPlatform dataPlatformInstance dataProcess
        dataProcessInstance dataProduct dataType dataset document domain entityType erModelRelationship form
        glossaryNode glossaryTerm incident lifecycleStageType metric mlFeature mlFeatureTable mlModel
        mlModelDeployment mlModelGroup mlPrimaryKey notebook ownershipType platformResource post query
        repository role schemaField searchTemplate semanticModel service structuredProperty tag test
        versionSet dataHubAccessToken dataHubAction dataHubConnection dataHubExecutionRequest dataHubFile
        dataHubIngestionSource dataHubPageModule dataHubPageTemplate dataHubPersona dataHubPolicy
        dataHubRole dataHubSecret dataHubView
    """)
)


def is_key(aspect: str) -> bool:
    """True also for the key of a custom entity type, which `KEYS` cannot list."""
    return aspect.endswith("Key")


COLUMN_LISTS = {"schemaMetadata": "fields", "editableSchemaMetadata": "editableSchemaFieldInfo"}
SCHEMAS = frozenset(COLUMN_LISTS)

_DESCRIBED_WITH_PROPERTIES = _names("""
    applicationProperties assertionInfo businessAttributeInfo chartInfo containerProperties dashboardInfo
    dataFlowInfo dataJobInfo dataPlatformInstanceProperties dataProductProperties datasetProperties
    domainProperties mlFeatureProperties mlFeatureTableProperties mlModelDeploymentProperties
    mlModelGroupProperties mlModelProperties mlPrimaryKeyProperties notebookInfo queryProperties
    serviceProperties
""")

WITH_DEFINITION = _names("glossaryNodeInfo glossaryTermInfo")

DOCUMENT = "documentInfo"
"""A document's text serves as its description."""

WITH_DESCRIPTION = _DESCRIBED_WITH_PROPERTIES | _names("""
    aiAgentInfo agentSkillInfo apiProperties corpGroupEditableInfo corpGroupInfo dataHubPolicyInfo
    dataHubRoleInfo dataHubViewInfo dataTypeInfo editableChartProperties editableContainerProperties
    editableDashboardProperties editableDataFlowProperties editableDataJobProperties
    editableDatasetProperties editableERModelRelationshipProperties editableMlFeatureProperties
    editableMlFeatureTableProperties editableMlModelGroupProperties editableMlModelProperties
    editableMlPrimaryKeyProperties editableNotebookProperties entityTypeInfo formInfo lifecycleStageTypeInfo
    metricInfo ownershipTypeInfo propertyDefinition repositoryProperties roleProperties
    searchTemplateProperties semanticModelInfo tagProperties testInfo
""")

WITH_CUSTOM_PROPERTIES = (
    _DESCRIBED_WITH_PROPERTIES
    | WITH_DEFINITION
    | _names("""
        corpUserInfo dataContractStatus dataProcessInstanceProperties documentInfo
        erModelRelationshipProperties mlTrainingRunProperties versionInfo versionSetProperties
    """)
)

LOGIC = _names("viewProperties dataTransformLogic")

UPSTREAMS = {
    "aiAgentDependencies": ("tools",),
    "apiProperties": ("sourceRepository",),
    "apiSignature": ("inputDatasetEdges",),
    "applicationLineage": ("inputEdges",),
    "chartInfo": ("inputs", "inputEdges"),
    "dashboardInfo": ("charts", "chartEdges", "datasets", "datasetEdges", "dashboards"),
    "dataJobInputOutput": ("inputDatasets", "inputDatasetEdges", "inputDatajobs", "inputDatajobEdges"),
    "dataProcessInfo": ("inputs",),
    "dataProcessInstanceInput": ("inputs", "inputEdges"),
    "metricRelationships": ("derivedFrom",),
    "metricUpstreams": ("datasetUpstreams", "fieldUpstreams"),
    "mlFeatureProperties": ("sources",),
    "mlModelGroupProperties": ("trainingJobs",),
    "mlModelProperties": ("mlFeatures", "trainingJobs"),
    "mlPrimaryKeyProperties": ("sources",),
    "repositoryLineage": ("forkOf",),
    "serviceProperties": ("sourceRepository",),
    "upstreamLineage": ("upstreams",),
    "upstreamMetrics": ("metrics",),
}
"""The fields of each aspect that name what the entity is made from."""

DOWNSTREAMS = {
    "apiSignature": ("outputDatasetEdges",),
    "applicationLineage": ("outputEdges",),
    "dataJobInputOutput": ("outputDatasets", "outputDatasetEdges"),
    "dataProcessInfo": ("outputs",),
    "dataProcessInstanceOutput": ("outputs", "outputEdges"),
    "mlModelGroupProperties": ("downstreamJobs",),
    "mlModelProperties": ("downstreamJobs", "groups"),
    "serviceProperties": ("apis",),
}
"""The fields of each aspect that name what the entity writes or feeds."""
