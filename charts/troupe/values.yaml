# No image is published: build one with `make image`. docs/getting-started/install.md has the steps.
image:
  repository: localhost/troupe
  tag: dev
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Namespaces whose Jobs the operator serves besides its own: a list, or "*" for all.
watchNamespaces: []

# Your own Secret with ENCRYPTION_SECRET, POSTGRES_PASSWORD and RTE_TOKEN, labelled troupe.run/use: runner.
# Without it, they are generated once, in the cluster.
existingSecret: ""

operator:
  # false installs only socket pools, for an operator in another cluster; see `remote`.
  enabled: true
  replicas: 1
  # Longest wait for a slot; 0 is forever.
  queueMinutes: 60
  # The most that the database may hold, such as 50Gi. The default fits the chart's volume; an external database has no limit.
  ledgerSize: ""
  # Keep node autoscalers from evicting pods that hold runs. The operator may then get and patch pods where pools run.
  markBusyPods: true
  env: []
  resources:
    requests: {cpu: 50m, memory: 160Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  podLabels: {}
  podSecurityContext: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  volumes: []
  volumeMounts: []

# The hook that generates Secrets. Its pod adds these to the operator's settings, because a sidecar would keep it from ending.
bootstrap:
  podAnnotations: {linkerd.io/inject: disabled}
  podLabels: {sidecar.istio.io/inject: "false"}

# One pool for each entry, with its Deployment, Service and Runner. Each takes the keys of runnerDefaults, and these:
#   namespace: team-b      The pool runs there, is that namespace's default, and is closed to all others.
#   sourcesFrom: default   That pool fetches git and Galaxy for this one. Or {name: ..., namespace: ...} of any Runner.
runners:
  default:
    default: true

runnerDefaults:
  # database, outbound or inbound.
  mode: database
  # replicas: 2 in database mode, else 1.
  # How many Jobs each replica runs at the same time; 0 means no limit.
  maxJobs: 10
  # How long playbooks may go on when their pod is replaced. An idle pod exits at once.
  drainSeconds: 21600
  # Whether this pool runs the Jobs that name no Runner.
  default: false
  # Other namespaces whose Jobs may run here. They then share these pods and trust each other.
  allowedNamespaces: []
  # For example {minReplicas: 0, maxReplicas: 10, scaleDownSeconds: 300}. The chart then leaves `replicas` alone.
  autoscaling: {}
  # Keys of `image` that differ for this pool, or a whole reference.
  image: {}
  # Run playbooks in your own image, which needs nothing of Troupe. `resources` are then those of that image's container.
  executionEnvironment:
    # For example registry.example.com/ee-rhel8:4. It needs ansible-core 2.15 or later, on Python 3.11 or later.
    image: ""
    # Empty: the pullPolicy of Troupe's image.
    imagePullPolicy: ""
    # The interpreter that has Ansible. Empty: the one that runs the image's ansible-playbook.
    python: ""
    # The uid of all containers of the pod. On OpenShift, which assigns the ids, set this to null in runnerDefaults.
    runAsUser: 1000
    # For the container with Troupe's image, which fetches from git and stores the output.
    rteResources:
      requests: {cpu: 50m, memory: 128Mi}
      limits: {memory: 1Gi}
  # Jobs may reserve up to the memory limit. docs/reference/performance.md has the figures behind all resources here.
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 3Gi}
  # Playbooks also get the variables that have a plain `value`, except for the RTE's own settings.
  env: []
  # Playbooks can read these volumes.
  volumes: []
  volumeMounts: []
  # An account is created unless `name` is given. Its API token is never mounted.
  serviceAccount: {name: "", annotations: {}}
  # Inbound mode: how the operator reaches the pool from another cluster, and the names in its certificate.
  service: {type: ClusterIP, annotations: {}, hosts: []}
  podAnnotations: {}
  podLabels: {}
  podSecurityContext: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

postgresql:
  enabled: true
  image:
    repository: docker.io/library/postgres
    tag: "17"
    # pullPolicy: IfNotPresent for Docker Hub, else that of `image`.
  storage: {size: 8Gi, className: ""}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  podLabels: {}
  # On OpenShift, which assigns the ids, set this to null.
  podSecurityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

# A Secret with a postgresql:// URL. It takes the place of the chart's own PostgreSQL.
externalDatabase:
  secretName: ""
  key: DATABASE_URL

# The operator's TLS listener for outbound RTEs. An outbound pool, or `joining`, also opens it.
sockets:
  enabled: false
  # Let RTEs that no Runner names ask to join.
  joining: false
  # `hosts` are the names by which RTEs outside the cluster reach it; they go into the generated certificate.
  service: {type: ClusterIP, annotations: {}, hosts: []}
  # Your own Secret with tls.crt, tls.key and ca.crt.
  tlsSecret: ""

# The listener at which pushes, alerts and other systems launch Templates.
webhooks:
  enabled: false
  service: {type: ClusterIP, annotations: {}}
  # With a host, an Ingress routes /hooks to the listener. The listener speaks plain HTTP, so end TLS in front of it.
  ingress: {host: "", className: "", tlsSecret: "", annotations: {}}

# The web console, with sign-in through OpenID Connect. Turning it on needs cluster-wide rights.
console:
  enabled: false
  # Where your team opens it. Notifiers then give a link in place of a command.
  url: ""
  replicas: 2
  api:
    # Serves AWX's launch API at /api/v2/, with or without the page and its OIDC provider.
    enabled: false
    # The networks of the proxies, such as an Ingress controller, whose X-Forwarded-For provisioning callbacks believe.
    trustedProxies: []
  oidc:
    issuer: ""
    # The provider must let this client redirect to URL/auth/callback.
    clientId: ""
    # A Secret with the client's secret. Empty: a public client.
    secretName: ""
    secretKey: client-secret
    # A Secret with ca.crt, if the provider's certificate is not from a public authority.
    caSecret: ""
    # Empty: openid, email, and those of profile, groups and offline_access that the provider grants.
    scopes: []
    # Match these four to the cluster's own, so that a person has one name. A prefix of "-" is none.
    # A user without a verified email address is named by the issuer, # and the claim sub.
    usernameClaim: email
    # Empty, as in Kubernetes: none for email, else the issuer and #.
    usernamePrefix: ""
    groupsClaim: groups
    groupsPrefix: "oidc:"
  # The Ingress routes the host and path of `url` to the console.
  ingress: {enabled: false, className: "", tlsSecret: "", annotations: {}}
  env: []
  resources:
    requests: {cpu: 20m, memory: 96Mi}
    limits: {memory: 512Mi}
  podAnnotations: {}
  podLabels: {}
  podSecurityContext: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

# With operator.enabled false: the operator that outbound pools connect to.
remote:
  appUrl: ""
  # The namespace of their Runners over there; by default the operator's, or the join token's.
  namespace: ""
  # A Secret with ca.crt. Without it, the image's authorities are trusted.
  caSecret: ""
  # A Secret with the key `token`.
  joinTokenSecret: ""

rbac:
  # Add Troupe's resources to the cluster's view, edit and admin roles, and install the admission policy and the roles
  # that Launches need. This needs cluster-wide rights.
  aggregate: true

networkPolicy:
  enabled: true
  # Who may scrape /metrics.
  metricsFrom:
    - namespaceSelector: {}
      podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}
  # More ingress rules for each kind of pod.
  extraIngress: {operator: [], rte: [], postgresql: []}

monitoring:
  # The first two need the Prometheus operator's CRDs. The third is a ConfigMap for Grafana's sidecar.
  podMonitor: false
  prometheusRule: false
  dashboard: false
  labels: {}
