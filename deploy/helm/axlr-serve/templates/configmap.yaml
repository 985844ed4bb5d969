apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "axlr.name" . }}
  labels: {{- include "axlr.labels" . | nindent 4 }}
data:
  config.json: | {{- include "axlr.config" . | nindent 4 }}
