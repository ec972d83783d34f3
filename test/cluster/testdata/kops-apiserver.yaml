# kube-apiserver as kops 1.22 and later run it. kubeadm adds only certificates' folders.
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
apiServer:
  extraArgs:
  - {name: encryption-provider-config, value: /srv/kubernetes/kube-apiserver/encryptionconfig.yaml}
  - {name: feature-gates, value: KMSv1=true}
  extraVolumes:
  - {name: srvkapi, hostPath: /srv/kubernetes/kube-apiserver, mountPath: /srv/kubernetes/kube-apiserver, readOnly: true}
