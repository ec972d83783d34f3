# One node's copy, for reference: other nodes have their own addresses.
apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system, annotations: {aws-encryption-provider/revision: 8b634e579fc8}}
spec:
  hostNetwork: true
  containers:
  - name: kube-apiserver
    image: registry.example.com/kube-apiserver:v1.34.3
    command: ["kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--secure-port=6443", --encryption-provider-config=/etc/kubernetes/kms/encryption-config.yaml]
    volumeMounts:
    - name: kms-config
      mountPath: /etc/kubernetes/kms
      readOnly: true
    - name: kms-socket
      mountPath: /var/run/kmsplugin
      readOnly: true
  volumes:
  - name: kms-config
    hostPath:
      path: /etc/kubernetes/kms
      type: DirectoryOrCreate
  - name: kms-socket
    hostPath:
      path: /var/run/kmsplugin
      type: DirectoryOrCreate
