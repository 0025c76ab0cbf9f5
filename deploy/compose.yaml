# One worker beside `datahub docker quickstart`, which must be up first. From the repository's root:
#   docker compose --file deploy/compose.yaml up --build
name: mcl-actions

services:
  worker:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    image: mcl-actions:0.3.0
    environment:
      DATAHUB_GMS_URL: http://datahub-gms:8080
      KAFKA_BOOTSTRAP_SERVER: broker:29092
      SCHEMA_REGISTRY_URL: http://datahub-gms:8080/schema-registry/api/
      MCL_ACTIONS_CONSOLE_TOKEN: ${MCL_ACTIONS_CONSOLE_TOKEN:?set it to a long random text; it opens the console}
      # These are passed on from your shell, or from deploy/.env, if they are set there.
      DATAHUB_GMS_TOKEN:
      SLACK_BOT_TOKEN:
      AUDIT_URL:
      AUDIT_SECRET:
      TEAMS_WORKFLOW_URL:
    ports:
      - 127.0.0.1:8200:8200
    volumes:
      - ${WORKSPACE:-..}/mcl-actions.yaml:/workspace/mcl-actions.yaml:ro
      - ${WORKSPACE:-..}/pipelines:/workspace/pipelines:ro
      - ${WORKSPACE:-..}/filters:/workspace/filters:ro
      - ${WORKSPACE:-..}/tables:/workspace/tables:ro
      - ${WORKSPACE:-..}/templates:/workspace/templates:ro
      - ${WORKSPACE:-..}/actions:/workspace/actions:ro
      - state:/workspace/.mcl-actions
    networks: [datahub]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    # The worker takes up to 20 s to finish the effects in flight, and Docker's default is 10 s.
    stop_grace_period: 45s

networks:
  datahub:
    name: ${DATAHUB_NETWORK:-datahub_network}
    external: true

volumes:
  state:
