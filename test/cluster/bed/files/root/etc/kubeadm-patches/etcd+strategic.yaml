# etcd 3.4 has neither /livez nor /readyz.
spec:
  containers:
  - name: etcd
    startupProbe: {httpGet: {path: /metrics}}
    livenessProbe: {httpGet: {path: /metrics}}
    readinessProbe: {httpGet: {path: /health}}
