# yaml-language-server: $schema=gateway.schema.json
# Every key is optional, but the file must name a cluster or turn on discovery.
# Try it:  flink-rest-gateway check --config config/gateway.yaml
# All keys and defaults are in docs/configuration.md.

listen: 127.0.0.1:8080          # one address or a list; beyond loopback it needs `auth`
admin_listen: 127.0.0.1:9081    # /metrics, /healthz, /readyz
reload_interval: 5s             # how often this file, and the files it names, are read again

# An origin of its own for every cluster's web UI.
# public_url: https://flink.example.com
# host_template: "{id}--{namespace}.flink.example.com"

# Layers, weakest first: defaults, namespaces, the cluster itself.
defaults:
  max_connections: 16           # open sockets to one cluster, over all threads
  read_timeout: 60s             # for a response to start, and for silence within a body
  deploy_timeout: 15min         # for a jar run or a job submission
  max_upload_size: 2GiB

namespaces:
  payments: {max_connections: 32}   # every cluster named *.payments

clusters:
  orders:
    url: http://localhost:8081  # may carry a path prefix
    hosts: [orders.localhost]   # these names lead here, whatever the path
  ledger.payments:
    url: [localhost:8082, localhost:8083]   # the replicas of an HA cluster, preferred in this order
    # scheme: https
    # tls:
    #   truststore: {file: rest.truststore, password_file: store.password}
    #   keystore: {file: rest.keystore, password_file: store.password}

fleet:
  poll_interval: 10s            # or: off
  job_health: true              # also read checkpoints and exceptions, to tell which jobs are sick
  metric_labels: [team]         # the labels of a cluster that its metrics and alerts carry

log:
  format: text                  # or: json
  access: false                 # one line, with a request id, for each request

# Find Flink clusters in Kubernetes; see docs/kubernetes.md.
# kubernetes:
#   namespaces: []              # empty: all

# Answer the operator's lookups, as its sidecar; see docs/operator.md.
# dns:
#   listen: 127.0.0.1:53
#   suffix: flink-gateway.internal

# See docs/security.md for both of these.
# tls: {cert_file: tls.crt, key_file: tls.key, client_ca_file: ca.crt}
# auth:
#   anonymous: viewer           # absent: no anonymous access
#   tokens:
#     - {name: ci, token_file: ci.token}
#   oidc: {issuer: https://login.example.com, client_id: flink, client_secret_file: oidc.secret}
#   session: {key_file: session.key}    # see docs/sign-in.md
#   grants:
#     - {subject: "token:ci", role: admin, clusters: ["*.payments"]}
