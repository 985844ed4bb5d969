{{- $modes := dict "state" "ReadWriteOnce" "workspace" "ReadWriteOnce" }}
{{- if .Values.secrets.database }}
{{- $modes = dict "workspace" "ReadWriteMany" }}
{{- end }}
{{- range $name, $mode := $modes }}
{{- $volume := index $.Values $name }}
{{- if not $volume.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "axlr.name" $ }}-{{ $name }}
  labels: {{- include "axlr.labels" $ | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ $mode }}]
  {{- with $volume.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ $volume.size }}
{{- end }}
{{- end }}
