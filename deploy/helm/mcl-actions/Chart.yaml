apiVersion: v2
name: mcl-actions
description: Turn DataHub's change log into Slack alerts, signed webhooks and write-backs.
type: application
version: 0.3.0
appVersion: 0.3.0
