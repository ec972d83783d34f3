# A fragment: what kmsctl rollout adds to the ConfigMap kubeadm-config.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
apiServer:
  extraArgs:
  - name: encryption-provider-config
    value: /etc/kubernetes/kms/encryption-config.yaml
  extraVolumes:
  - name: kms-config
    hostPath: /etc/kubernetes/kms
    mountPath: /etc/kubernetes/kms
    pathType: DirectoryOrCreate
    readOnly: true
  - name: kms-socket
    hostPath: /var/run/kmsplugin
    mountPath: /var/run/kmsplugin
    pathType: DirectoryOrCreate
    readOnly: true
