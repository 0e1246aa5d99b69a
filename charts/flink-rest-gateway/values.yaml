# No image is published. Build one from the Dockerfile, push it, and name it here.
image:
  repository: flink-rest-gateway
  tag: ""                     # empty: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""
replicaCount: 2

# Where to look for Flink clusters. Empty: everywhere, with a ClusterRole. Otherwise a Role in each.
watchNamespaces: []

# The gateway's file (docs/configuration.md). The chart adds `listen`, `admin_listen`, `shutdown`,
# `kubernetes.namespaces`, the certificate, and the admin token with its grant.
# A change is reloaded in place; only a key that needs a restart rolls the pods.
config:
  log:
    format: json

# Projected volume sources whose files appear beside the gateway's file, so that `config` can name them:
#   - secret: {name: ci-token}          # with a key ci.token, for `token_file: ci.token`
extraFiles: []

adminToken:
  # A Secret with the key `token`. Empty: generate one at install and keep it over upgrades.
  # Set it wherever manifests come from `helm template`, which cannot read the old token.
  existingSecret: ""

tls:
  secretName: ""              # a kubernetes.io/tls Secret; the Service's port then serves TLS

shutdown:
  delaySeconds: 10            # keep accepting until the pod has left every load balancer
  timeoutSeconds: 910         # above deploy_timeout; the pod exits as soon as its calls are done

# 2,000 clusters fit the request. The limit adds room for the default cap of 16,384 clients.
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 512Mi}

serviceAccount:
  create: true
  name: ""                    # empty: the release's full name
  annotations: {}
rbac:
  create: true

service:
  type: ClusterIP
  port: 8080
  annotations: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Whatever stands in front must not retry, buffer, limit or time out calls (docs/routing.md).
ingress:
  enabled: false
  className: ""
  annotations: {}
  hosts: []                   # a wildcard covers one label: "*.prod.flink.example.com" for each namespace
  tls: []
httpRoute:
  enabled: false
  parentRefs: []
  hostnames: []               # a wildcard covers any depth: "*.flink.example.com"

# Who may connect, as NetworkPolicy peers. An empty list admits nobody.
networkPolicy:
  enabled: false
  from:
    - podSelector: {}
  metricsFrom: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: [] # empty: prefer different nodes
