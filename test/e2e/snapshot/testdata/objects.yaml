apiVersion: v1
kind: Secret
metadata: {name: db, namespace: shop, labels: {"on": "no"}, annotations: {note: "\n  indented\n---\n"}}
type: kubernetes.io/basic-auth
immutable: true
data: {password: AP8KDQ==, username: ""}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: shop}
data: {script: "#!/bin/sh\n---\nexit 0\n", time: "12:30", odd: "\x7f\u0085\té"}
binaryData: {blob: AP8=}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: w, namespace: shop}
spec: {size: 9007199254740993, ratio: 0.25, "<<": {a: 1}, list: [yes please, "y", {}]}
---
apiVersion: example.com/v1
kind: Secret
metadata: {name: db}
status: {kept: true}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: web, resources: {limits: {memory: 1Gi}}, readinessProbe: {tcpSocket: {port: http}}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: once, namespace: shop}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: job}]}}}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {ports: [{port: 80, targetPort: http}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, namespace: shop}
spec: {defaultBackend: {service: {name: web, port: {number: 80}}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "shop:reader"}
rules: [{apiGroups: [""], resources: ["*"], verbs: [get]}]
---
apiVersion: v1
kind: Node
metadata: {name: ip-10-0-0-1.ec2.internal}
