{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "mcl-actions.name" . }}
  labels: {{- merge (include "mcl-actions.labels" . | fromYaml) .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "mcl-actions.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
{{- end }}
{{- with .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "mcl-actions.name" $ }}
  labels: {{- merge (include "mcl-actions.labels" $ | fromYaml) $.Values.monitoring.labels | toYaml | nindent 4 }}
spec: {{- nindent 2 . }}
{{- end }}
