apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
skipPhases: [addon]
nodeRegistration:
  ignorePreflightErrors: [SystemVerification, NumCPU, FileContent--proc-sys-net-ipv4-ip_forward]
patches: {directory: /etc/kubeadm-patches}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v{{.Kubernetes}}
controlPlaneEndpoint: {{.Endpoint}}:6443
imageRepository: {{.Registry}}/k8s
encryptionAlgorithm: ECDSA-P256
dns: {disabled: true}
proxy: {disabled: true}
# Leaders keep their places through the pauses of a loaded machine.
etcd:
  local:
    imageTag: 3.4.16-0
    extraArgs:
    - {name: heartbeat-interval, value: "300"}
    - {name: election-timeout, value: "3000"}
controllerManager:
  extraArgs:
  - {name: leader-elect-lease-duration, value: 60s}
  - {name: leader-elect-renew-deadline, value: 50s}
  - {name: leader-elect-retry-period, value: 4s}
scheduler:
  extraArgs:
  - {name: leader-elect-lease-duration, value: 60s}
  - {name: leader-elect-renew-deadline, value: 50s}
  - {name: leader-elect-retry-period, value: 4s}
---
# The kubelet must leave the machine's kernel alone, and not judge its disk or memory.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
protectKernelDefaults: true
makeIPTablesUtilChains: false
oomScoreAdj: 0
maxOpenFiles: 20000
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
