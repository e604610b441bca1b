# With an image built with DEVICE=cpu. Whole cores, with requests equal to limits: the kernels' threads must not share.
gpu:
  count: 0
resources:
  requests: {cpu: 4, memory: 12Gi}
  limits: {cpu: 4, memory: 12Gi}
