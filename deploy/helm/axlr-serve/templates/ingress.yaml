{{/* `helm upgrade --reuse-values` from the first chart gives no `ingress` at all, hence the brackets. */}}
{{- if (.Values.ingress).enabled }}
{{- $host := required "ingress.host is required" .Values.ingress.host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "axlr.name" . }}
  labels: {{- include "axlr.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  tls:
    - hosts: [{{ $host | quote }}]
      {{- with .Values.ingress.tlsSecret }}
      secretName: {{ . | quote }}
      {{- end }}
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "axlr.name" . }}-tokens, port: {name: http}}
---
# A Service of its own, so that the plain port stays inside the cluster whatever service.type is.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "axlr.name" . }}-tokens
  labels: {{- include "axlr.labels" . | nindent 4 }}
spec:
  type: ClusterIP
  selector:
    {{- include "axlr.selector" . | nindent 4 }}
    app.kubernetes.io/component: web
  ports:
    - {name: http, port: 8444, targetPort: tokens}
{{- end }}
