# See docs/kubernetes.md.

# The voters: 1, 3, 5 or 7. Change it with `helm upgrade`, never with `kubectl scale`.
replicas: 3

# An image built from deploy/Dockerfile, such as registry.example/zabra:0.1.0. Required.
image: ""
imagePullSecrets: []

# The Secret with ca.pem, ca.key and superuser.login from `zabra init --superuser`. Required.
secretName: ""

# Whether empty servers may found an ensemble. Unset, they may from `helm install` until the first
# `helm upgrade`. Set it to false once the ensemble runs if a tool renders the chart with
# `helm template`, which takes every time for the first.
founding: null

# Settings of every server, as variables with quoted values.
settings:
  # Well under resources.limits.memory, as all data is in memory.
  ZABRA_MAX_DATA_BYTES: 512MiB

resources:
  requests: {cpu: 500m, memory: 2Gi}
  limits: {memory: 2Gi}

storage:
  size: 10Gi
  # Empty for the cluster's default.
  className: ""

# Without this, the loss of one node can be the loss of a majority.
oneServerPerNode: true
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
clusterDomain: cluster.local

# For the Prometheus operator.
monitoring:
  podMonitor: false
  # A PrometheusRule: --set-file monitoring.rules=deploy/monitoring/alerts.yml
  rules: ""
  # What that Prometheus selects both by.
  labels: {}
