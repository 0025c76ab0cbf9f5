{{- with .Values.secrets }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "mcl-actions.name" $ }}-variables
  labels: {{- include "mcl-actions.labels" $ | nindent 4 }}
data:
  {{- range $name, $value := . }}
  {{ $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
