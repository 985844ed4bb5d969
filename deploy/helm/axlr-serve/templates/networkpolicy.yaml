{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- if and ($.Values.ingress).enabled (not .ingressController) }}
{{- fail "networkPolicy.ingressController is required with an Ingress: say which pods may reach the plain port" }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "axlr.name" $ }}
  labels: {{- include "axlr.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "axlr.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  # Ports go by name, and workers have none, so nothing reaches them.
  ingress:
    - from: {{ toJson .clients }}
      ports:
        - {port: https}
        {{- if $.Values.grpc.enabled }}
        - {port: grpc}
        {{- end }}
        {{- if and (include "axlr.tokens" $) (not ($.Values.ingress).enabled) }}
        - {port: tokens}
        {{- end }}
    {{- if ($.Values.ingress).enabled }}
    - from: {{ toJson .ingressController }}
      ports: [{port: tokens}]
    {{- end }}
  {{- with .egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
