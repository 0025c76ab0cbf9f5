apiVersion: v1
kind: Service
metadata:
  name: {{ include "mcl-actions.name" . }}
  labels: {{- include "mcl-actions.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "mcl-actions.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
