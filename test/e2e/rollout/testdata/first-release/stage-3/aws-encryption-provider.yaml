apiVersion: v1
kind: Pod
metadata:
  name: aws-encryption-provider
  namespace: kube-system
  labels:
    app.kubernetes.io/name: aws-encryption-provider
  annotations:
    aws-encryption-provider/key-id: arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab
    aws-encryption-provider/revision: 3978a34c86bf
spec:
  # The pod network waits for kube-apiserver, which waits for this pod.
  hostNetwork: true
  priorityClassName: system-node-critical
  priority: 2000001000
  securityContext:
    # Only root can bind in the folder that the kubelet makes.
    runAsUser: 0
    seccompProfile:
      type: RuntimeDefault
  containers:
  - name: aws-encryption-provider
    image: registry.example.com/aws-encryption-provider:v1
    command:
    - /aws-encryption-provider
    - --key=arn:aws:kms:eu-west-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab
    - --region=eu-west-1
    - --listen=/var/run/kmsplugin/socket.sock
    - --health-port=127.0.0.1:8083
    env:
    - name: "GOMEMLIMIT"
      value: "96MiB"
    # No probe depends on KMS: a restart cannot mend an outage.
    livenessProbe:
      httpGet:
        host: "127.0.0.1"
        port: 8083
        path: /livez
      initialDelaySeconds: 10
      periodSeconds: 10
      timeoutSeconds: 15
      failureThreshold: 8
    # GOMEMLIMIT is soft. A hard limit could kill the plugin.
    resources:
      requests:
        cpu: 50m
        memory: 96Mi
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities:
        drop: [ALL]
    volumeMounts:
    - name: kms-socket
      mountPath: /var/run/kmsplugin
  volumes:
  - name: kms-socket
    hostPath:
      path: /var/run/kmsplugin
      type: DirectoryOrCreate
