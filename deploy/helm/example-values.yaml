# helm install alerts deploy/helm/mcl-actions --values deploy/helm/example-values.yaml
image:
  repository: registry.example.com/mcl-actions

# It has MCL_ACTIONS_CONSOLE_TOKEN, DATAHUB_GMS_TOKEN and SLACK_BOT_TOKEN.
existingSecret: mcl-actions

settings:
  datahub:
    url: http://datahub-datahub-gms:8080
    ui_url: https://datahub.example.com
  source:
    kafka:
      bootstrap: prerequisites-kafka:9092
      schema_registry: http://datahub-datahub-gms:8080/schema-registry/api/
  connections:
    slack:
      slack:
        token: ${SLACK_BOT_TOKEN}

pipelines:
  files:
    ownership.yaml: |
      name: ownership
      when: [owner.added, owner.removed]
      use: production
      do:
        - slack:
            to: [owners, "#data-governance"]
            text: "{{ entity.name }}: {{ changes }}"

filters:
  files:
    production.yaml: |
      name: production
      where: {env: PROD}
