{{- if not (or .Values.store.postgres.secretName .Values.store.volume.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "mcl-actions.name" . }}
  labels: {{- include "mcl-actions.labels" . | nindent 4 }}
  annotations:
    # It holds the audit trail and the unfinished work, so it outlives `helm uninstall`.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.store.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.store.volume.size }}
{{- end }}
