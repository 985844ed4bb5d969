apiVersion: v1
kind: Service
metadata:
  name: {{ include "axlr.name" . }}
  labels: {{- include "axlr.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "axlr.selector" . | nindent 4 }}
    app.kubernetes.io/component: web
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https}
    {{- if .Values.grpc.enabled }}
    - {name: tls-grpc, port: {{ .Values.grpc.port }}, targetPort: grpc}
    {{- end }}
    {{- if and (include "axlr.tokens" .) (not (.Values.ingress).enabled) }}
    - {name: tokens, port: 8444, targetPort: tokens}
    {{- end }}
