image:
  # Build deploy/Dockerfile and push it to a registry of yours.
  repository: axlr-serve
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Secrets that exist already. The chart makes none. An empty name leaves an optional one out.
secrets:
  # tls.crt and tls.key, as in a Secret of the type kubernetes.io/tls.
  serverTls: axlr-server-tls
  # ca.crt
  clientCa: axlr-client-ca
  # principals.json
  principals: axlr-principals
  # Optional. Any keys; `config` refers to one as {path:/run/axlr/keys/NAME}.
  keys: ""
  # Optional. `url`, a postgresql:// URL. With it, the chart runs web and worker Deployments.
  database: ""

# Further keys of the server's configuration, such as providers, models and tools.
# The chart sets the listeners, the paths, the engines and database_url itself.
config: {}

# An engine is on when it has an endpoint. Its Secret holds ca.crt, tls.crt and tls.key.
# The image must hold its adapter at `command`.
engines:
  kmp: {endpoint: "", serverName: "", secret: "", command: /usr/local/bin/kmp-mcp}
  made: {endpoint: "", serverName: "", secret: "", command: /usr/local/bin/made-mcp}

service:
  # Clients' certificates must reach the server, so anything in front of it passes TLS through.
  type: ClusterIP
  port: 8443
  annotations: {}

grpc:
  enabled: false
  port: 9443

# The SQLite store. Unused with a database. A claim that the chart makes outlives the release.
state:
  existingClaim: ""
  size: 10Gi
  storageClass: ""

# With a database every pod mounts this one volume, so the chart asks for ReadWriteMany.
workspace:
  existingClaim: ""
  size: 10Gi
  storageClass: ""

# Used only with a database.
web:
  replicas: 2

# Used only with a database. One Deployment each; a profile is `all` or a name under config.workers.
workers:
  worker: {profile: all, replicas: 2}

resources:
  requests: {cpu: 250m, memory: 256Mi}

env: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
extraVolumes: []
extraVolumeMounts: []
# /metrics is on loopback, so a collector runs beside the server.
extraContainers: []
