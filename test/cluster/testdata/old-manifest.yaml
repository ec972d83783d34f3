# As the upstream plugin's users wrote it while it still took flags with one dash.
apiVersion: v1
kind: Pod
metadata:
  name: aws-encryption-provider
  namespace: kube-system
spec:
  hostNetwork: true
  containers:
  - name: plugin
    image: IMAGE
    command:
    - /aws-encryption-provider
    - -key=KEY
    - -region=eu-west-1
    - -listen=/var/run/kmsplugin/socket.sock
    - -health-port=:8083
    ports:
    - {containerPort: 8083, protocol: TCP}
    livenessProbe:
      httpGet: {path: /healthz, port: 8083}
    volumeMounts:
    - {name: socket, mountPath: /var/run/kmsplugin}
  volumes:
  - name: socket
    hostPath: {path: /var/run/kmsplugin, type: DirectoryOrCreate}
