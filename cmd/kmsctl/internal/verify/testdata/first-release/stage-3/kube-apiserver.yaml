# One node's copy, for reference: other nodes have their own addresses.
apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system, annotations: {aws-encryption-provider/revision: 2eba9bb3d9ab}}
spec:
  hostNetwork: true
  containers:
  - name: kube-apiserver
    image: example.org/kube-apiserver:v1.34.3
    command:
    - kube-apiserver
    - --feature-gates=KMSv1=true
    - --encryption-provider-config=/etc/kubernetes/kms/providers.yaml
    volumeMounts: [{name: config, mountPath: /etc/kubernetes/kms}, {name: sockets, mountPath: /run/kms}, {name: kms-socket, mountPath: /var/run/kmsplugin, readOnly: true}]
  volumes: [{name: config, hostPath: {path: /etc/kubernetes/kms}}, {name: sockets, hostPath: {path: /run/kms}}, {name: kms-socket, hostPath: {path: /var/run/kmsplugin, type: DirectoryOrCreate}}]
