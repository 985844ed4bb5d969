{{- define "axlr.name" -}}
{{- $name := ternary .Release.Name (printf "%s-axlr" .Release.Name) (contains "axlr" .Release.Name) -}}
{{- $name | trunc 45 | trimSuffix "-" -}}
{{- end -}}

{{- define "axlr.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "axlr.labels" -}}
{{ include "axlr.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* A volume's root belongs to root, so state_dir is a subfolder that the server makes and owns. */}}
{{- define "axlr.config" -}}
{{- $own := dict
  "api_listen" "0.0.0.0:8443"
  "probe_listen" "127.0.0.1:8081"
  "workspace" "/workspace"
  "state_dir" "/var/lib/axlr/state"
  "server_cert_file" "/run/axlr/server-tls/tls.crt"
  "server_key_file" "/run/axlr/server-tls/tls.key"
  "client_ca_file" "/run/axlr/client-ca/ca.crt"
  "principals_file" "/run/axlr/principals/principals.json"
-}}
{{- range $name := list "kmp" "made" -}}
  {{- $engine := index $.Values.engines $name -}}
  {{- $_ := set $own $name false -}}
  {{- if $engine.endpoint -}}
    {{- $serverName := required (printf "engines.%s.serverName is required" $name) $engine.serverName -}}
    {{- $_ = set $own $name (dict "endpoint" $engine.endpoint "server_name" $serverName "tls_dir" (printf "/run/axlr/%s" $name) "command" $engine.command) -}}
  {{- end -}}
{{- end -}}
{{- range $key := concat (keys $own) (list "grpc_listen" "token_listen" "database_url") -}}
  {{- if hasKey $.Values.config $key -}}
    {{- fail (printf "config.%s is set by the chart; see values.yaml" $key) -}}
  {{- end -}}
{{- end -}}
{{- if .Values.grpc.enabled -}}
  {{- $_ := set $own "grpc_listen" "0.0.0.0:9443" -}}
{{- end -}}
{{- if include "axlr.tokens" . -}}
  {{- $_ := set $own "token_listen" "0.0.0.0:8444" -}}
{{- end -}}
{{- if (.Values.ingress).enabled -}}
  {{- if not (include "axlr.tokens" .) -}}
    {{- fail "ingress.enabled needs config.auth.issuers: an Ingress ends TLS, so its callers sign in with tokens" -}}
  {{- end -}}
  {{- $_ := set $own "auth" (dict "behind_proxy" true) -}}
{{- end -}}
{{- if .Values.secrets.database -}}
  {{- $_ := set $own "database_url" "{path:/run/axlr/database/url}" -}}
{{- end -}}
{{- merge $own .Values.config | toPrettyJson -}}
{{- end -}}

{{/* The part of the configuration that a running server cannot take on. The server has the same list. */}}
{{- define "axlr.restartConfig" -}}
{{- $config := omit (include "axlr.config" . | fromJson) "agents" "approvals" "limits" "retention" "webhooks" "defaults" "model_api_key_file" "models" "providers" "kmp" "made" "mcp_servers" -}}
{{- $_ := set $config "runs" (omit ($config.runs | default dict) "max_steps" "timeout_seconds") -}}
{{- $_ = set $config "tools" (omit ($config.tools | default dict) "allowed" "call_timeout_seconds" "parallel" "permissions" "prompt_files") -}}
{{- toJson $config -}}
{{- end -}}

{{/* Not empty if there is a listener for bearer tokens. */}}
{{- define "axlr.tokens" -}}
{{- if dig "auth" "issuers" list .Values.config }}true{{ end -}}
{{- end -}}

{{/* The Secret behind each folder of /run/axlr, as JSON. */}}
{{- define "axlr.secrets" -}}
{{- $secrets := dict
  "server-tls" (required "secrets.serverTls is required" .Values.secrets.serverTls)
  "client-ca" (required "secrets.clientCa is required" .Values.secrets.clientCa)
  "principals" (required "secrets.principals is required" .Values.secrets.principals)
-}}
{{- range $name := list "keys" "database" -}}
  {{- with index $.Values.secrets $name -}}
    {{- $_ := set $secrets $name . -}}
  {{- end -}}
{{- end -}}
{{- range $name, $engine := .Values.engines -}}
  {{- if $engine.endpoint -}}
    {{- $_ := set $secrets $name (required (printf "engines.%s.secret is required" $name) $engine.secret) -}}
  {{- end -}}
{{- end -}}
{{- toJson $secrets -}}
{{- end -}}
