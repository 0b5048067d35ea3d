# For a parent chart's `condition: latchkey.enabled`. This chart does not read it.
enabled: true

# The webhook's image. In a released chart, registry and both digests name that release's images.
# For a mirror, change only registry.
image:
  registry: localhost
  repository: latchkey
  # Default: the chart's appVersion.
  tag: ""
  # "sha256:..."; wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent

# The image of the built-in types, which runs inside apps' pods.
fetchImage:
  # Default: image.registry.
  registry: ""
  repository: latchkey-fetch
  # Default: image.tag.
  tag: ""
  digest: ""

# Set by `make release` to the version that the digests above belong to. The render fails if it is not the chart's,
# since `helm upgrade --reuse-values` would otherwise keep the old images.
pinnedVersion: ""

# For the webhook's image. Apps' pods get theirs from the registry's entries.
imagePullSecrets: []

# cluster_config.yaml: which image provides each type (docs/registry.md). Replicas reload it
# without a restart. Set a type to null to remove it. Quote parameter values: Helm would
# otherwise turn 0440 into 288.
registry:
  # How often built-in types fetch again, or never. A type's entry or an app may set its own.
  # refresh: 5m
  # What keeps the files fresh: auto is an ordinary container wherever that is safe, and native is always a native sidecar.
  # sidecars: auto
  secret-init-containers:
    # Apps cannot change an address, CA, authority or proxy that an entry gives, unless `unlocked` lists it:
    # vault:
    #   parameters: {VAULT_ADDR: "https://vault.example.com:8200"}
    #   unlocked: [VAULT_ADDR]
    # Only with a prefix does an entry serve Secrets' names such as latchkey--vault--db (docs/charts.md):
    #   secret-prefix: secret/$(K8S_NAMESPACE)/
    aws-parameter-store: {}
    aws-secrets-manager: {}
    azure-key-vault: {}
    gcp-secret-manager: {}
    template: {}
    vault: {}

# A whole cluster_config.yaml, used as written instead of `registry`:
# --set-file registryText=cluster_config.yaml
registryText: ""

# Change no pod and refuse none; record in latchkey/audit what would have happened.
audit: false

# Opt in every pod that FIAAS deployed.
fiaas: false

# Opt in every pod that asks for the Vault Agent injector, and honour its annotations.
vaultAgent: false

# The launcher sets latchkey/env's variables wherever a container's command is known. For the other containers the
# kubelet reads them from a file in this format: auto, plain (kubelet 1.34), quoted (1.35 on), or none if it cannot.
envFormat: auto

# A container that takes variables and has no `command` runs its image's entrypoint (docs/entrypoints.md).
# This table comes first, and needs no network. A name without a tag stands for every tag:
#   registry.example.com/shop/web: {entrypoint: [/entrypoint.sh], cmd: [serve]}
entrypoints: {}

# Otherwise the webhook asks the image's registry, if it is one of these. "*.example.com" is every host in that domain,
# and "http://registry:5000" has no TLS. Your list replaces this one; [] asks none.
imageRegistries: [docker.io, quay.io, ghcr.io, registry.k8s.io, gcr.io, public.ecr.aws, ecr-public.aws.com, mcr.microsoft.com]

# Asked first, in order, such as {docker.io: [mirror.example.com/docker-hub]}.
imageMirrors: {}

# A kubernetes.io/dockerconfigjson Secret in the release's namespace, with logins for these look-ups.
# The webhook never reads an app's imagePullSecrets.
imageRegistrySecret: ""

# The PEM of CAs to trust beside the public ones: --set-file imageRegistryCA=ca.crt
imageRegistryCA: ""

# The keeper restarts workloads whose pods hold an old secret (docs/keeper.md). It shares the webhook's image,
# log, priority class, budget, node selection, tolerations, security contexts, and pod labels and annotations.
keeper:
  enabled: true
  replicas: 2
  # How many restarts run at once. As many again may run for credentials that are about to end.
  rollouts: 5
  # The memory of each replica for the copies of start-in-outage, and how much of it one namespace may take.
  # The total may be at most half of the memory limit.
  copies:
    totalMiB: 32
    namespaceMiB: 8
  # A free address of the Service range, for pods that have no cluster DNS. Sidecars then call it instead of the name.
  clusterIP: ""
  # The peers that its NetworkPolicy admits, such as [{namespaceSelector: {}}]. Default: anyone. Each call needs a pod's token.
  from: []
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
    limits:
      memory: 128Mi

# The keeper restarts workloads only in these namespaces, which need not exist yet. Empty means everywhere.
restarts:
  namespaces: []

# Pods outside the scope are not injected. Namespaces labelled latchkey/bypass: "true" are always outside.
scope:
  # The release's namespace is always excluded too. A pod that opts in here is refused.
  excludedNamespaces: [kube-system]
  # For adopting Latchkey in stages: a pod that these two leave out starts without secrets, even if it opts in.
  namespaceSelector: {}
  # Matches the labels of pods.
  objectSelector: {}

# How long the API server waits for the webhook.
timeoutSeconds: 5

# Give the webhook's reads a queue of their own in the API server. Otherwise, in a burst of new
# pods, they wait behind the very requests that wait for them, and pods are refused.
flowControl:
  enabled: true
  # Of the API server's concurrency. Kubernetes' own priority levels have 245 between them.
  shares: 10

tls:
  # selfManaged, certManager or secret (docs/install.md).
  mode: selfManaged
  certManager:
    # Default: a self-signed CA of the chart's own. Another issuer must fill in ca.crt.
    issuerRef: {}
    duration: 2160h
    renewBefore: 720h
  secret:
    # A kubernetes.io/tls Secret for latchkey.<namespace>.svc.
    name: ""
    # The PEM of its CA: --set-file tls.secret.caBundle=ca.crt
    caBundle: ""
  # Accept only callers with a certificate from the CA in this ConfigMap. The API server must
  # be set up to present one.
  clientCA:
    configMap: ""
    key: ca.crt

# Admit only these peers to the webhook's port. Needs a network plugin that enforces policies. Without this
# or tls.clientCA, any pod can ask what a pod in another namespace would get (docs/threat-model.md).
networkPolicy:
  enabled: false
  # The addresses that API servers call from, such as [{ipBlock: {cidr: 10.0.0.0/28}}].
  webhookFrom: []
  # Who may read metrics. Default: anyone.
  metricsFrom: []

# For control planes that cannot reach pod addresses. Needs another ports.webhook.
hostNetwork: false

ports:
  # 10250 is open from the control plane in most managed clusters' firewalls.
  webhook: 10250
  metrics: 8080

log:
  # debug, info, warn or error.
  level: info
  # json or text.
  format: json

# How long a stopping replica keeps answering while it is removed from the Service's endpoints.
drainDelaySeconds: 5

replicas: 2

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Opted-in pods cannot be created without the webhook, so its replicas get the highest priority.
priorityClass:
  create: true
  name: latchkey
  value: 1000000000

resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 256Mi

# Default: spread over nodes and zones where possible.
topologySpreadConstraints: []
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}

# The images run as user 65532. None is set here, so OpenShift can assign its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# These two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap with a Grafana dashboard, for the sidecar of Grafana's chart to load (docs/operations.md).
dashboard:
  enabled: false
  # Where that sidecar looks. Default: the release's namespace.
  namespace: ""
  # What that sidecar selects by. Default: {grafana_dashboard: "1"}.
  labels: {}
  # Such as {grafana_folder: Platform}.
  annotations: {}
