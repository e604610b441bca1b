image:
  repository: counterpoint # build the Dockerfile, and push it to your own registry
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 1
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
revision: "" # a commit on the hub, so that replicas which start at different times load the same weights

# Further server flags, without their dashes. For example {max-tokens: 1024, min-weight: harmless=0.3}.
settings: {}
extraEnv: []

# By name, each with expert, adversary and perhaps description. Changes reach running pods without a restart.
objectives: {}
# By name, such as {salty: {helpful: 0.5, captain: 0.5}}.
presets: {}

auth:
  existingSecret: "" # if empty, the chart makes a random key and keeps it across upgrades
  key: api-key # it may hold several keys, separated by commas
  disabled: false # true lets anyone who can reach the Service use it

hubToken: # for gated and private models
  existingSecret: ""
  key: token

gpu:
  count: 1 # per replica; 0 serves from the CPU
  resource: nvidia.com/gpu
resources:
  requests: {cpu: 4, memory: 16Gi}
  limits: {memory: 16Gi}
runtimeClassName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: [] # the GPU resource's own taint is tolerated already
affinity: {}
podAnnotations: {}
# A surge needs a spare GPU. Without one, swap these two.
rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
disruptionBudget: {enabled: true, maxUnavailable: 1}

# By default each pod downloads the model into its own scratch space. A shared claim is downloaded into once.
modelCache:
  shared: false # make a ReadWriteMany claim, which uninstalling keeps
  existingClaim: ""
  storageClass: ""
  size: 50Gi

lifecycle:
  startupSeconds: 3600 # to download and load the model
  preStopSeconds: 5 # for proxies to learn that the pod is leaving
  drainSeconds: 120 # for running requests to finish

service:
  type: ClusterIP
  port: 8000

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  annotations: {}

networkPolicy:
  enabled: false
  from: [] # NetworkPolicy peers, such as your ingress controller and Prometheus; if empty, the namespace's pods

monitoring:
  serviceMonitor: false
  alerts: false
  dashboard: false # a ConfigMap for Grafana's sidecar
  labels: {} # what your Prometheus selects monitors and rules by
  interval: 15s

keda:
  enabled: false
  prometheusUrl: ""
  minReplicas: 1
  maxReplicas: 4
  waitingPerReplica: 4
  scaleDownSeconds: 900 # an empty queue is also what enough replicas look like, so they leave slowly
