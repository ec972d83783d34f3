apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
staticPodPath: /etc/kubernetes/manifests
fileCheckFrequency: 2s
syncFrequency: 5s
address: 127.0.0.1
# Refuse to start, rather than change one of the machine's sysctls.
protectKernelDefaults: true
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
maxOpenFiles: 20000
failSwapOn: false
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 1Mi
volumePluginDir: /var/lib/kubelet/volume-plugins
# The test reads the results of probes here.
readOnlyPort: 10255
