//go:build e2e && linux

package rollout_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

const (
	ourImage      = "registry.example.com/aws-encryption-provider:v1"
	upstreamImage = "registry.example.com/sigs/aws-encryption-provider:v0"

	serverManifest = "etc/kubernetes/manifests/kube-apiserver.yaml"
	pluginManifest = "etc/kubernetes/manifests/aws-encryption-provider.yaml"
	configFile     = "etc/kubernetes/kms/encryption-config.yaml"
	mountedConfig  = "mounted.yaml"
	startedFrom    = "started.yaml" // the manifest of the kube-apiserver that is ready
	socket         = "/var/run/kmsplugin/socket.sock"
)

// A node is a folder with a control-plane node's files, and a stand-in for its
// kubelet, which runs the real programs as those files say.
type node struct {
	t          *testing.T
	name, root string
	api        *rig.APIServer
	plugin     *rig.Process
	healthAddr string
	env        []string // of the plugin
	// serving is locked while kube-apiserver restarts, as a load balancer would drain it.
	serving sync.RWMutex

	reloads bool
	running map[string]string // the text of each manifest
}

func (n *node) write(name, content string) {
	path := filepath.Join(n.root, name)
	must.Do(n.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must.Do(n.t, os.WriteFile(path, []byte(content), 0o600))
}

func (n *node) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(n.root, name)) // a manifest may be absent
	return string(data)
}

// install gives the node kube-apiserver's manifest and, if there are any providers, its configuration.
func (n *node) install(providers ...string) {
	flags := []string{"kube-apiserver", "--etcd-servers=" + n.api.Etcd.URL, "--secure-port=" + n.api.URL[strings.LastIndex(n.api.URL, ":")+1:]}
	mounts := ""
	if len(providers) > 0 {
		n.write(configFile, "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n"+
			"- resources: [secrets]\n  providers: ["+strings.Join(providers, ", ")+"]\n")
		flags = append(flags, "--encryption-provider-config=/"+configFile, "--feature-gates=KMSv1=true")
		if n.reloads {
			flags = append(flags, "--encryption-provider-config-automatic-reload=true")
		}
		mounts = "    volumeMounts: [{name: config, mountPath: /etc/kubernetes/kms}, {name: socket, mountPath: /var/run/kmsplugin}]\n" +
			"  volumes: [{name: config, hostPath: {path: /etc/kubernetes/kms}}, {name: socket, hostPath: {path: /var/run/kmsplugin}}]\n"
	}
	n.write(serverManifest, fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: kube-apiserver, namespace: kube-system}\nspec:\n  hostNetwork: true\n"+
		"  containers:\n  - name: kube-apiserver\n    image: registry.example.com/kube-apiserver:v%s\n    command: %s\n%s",
		rig.Kubernetes, must.Get(json.Marshal(flags)), mounts))
}

// changed returns a manifest's pod, if it is not the one that runs.
func (n *node) changed(manifest string) (pod corev1.Pod, changed bool) {
	text := n.read(manifest)
	changed, n.running[manifest] = text != n.running[manifest], text
	if changed {
		must.Do(n.t, yaml.Unmarshal([]byte(text), &pod))
	}
	return pod, changed
}

// sync restarts each program whose manifest has changed.
func (n *node) sync() {
	plugin, pluginChanged := n.changed(pluginManifest)
	server, serverChanged := n.changed(serverManifest)
	if pluginChanged {
		n.startPlugin(plugin)
	}
	// This is kube-apiserver's view of its configuration, through its mounts.
	if config := strings.ReplaceAll(n.read(configFile), "unix://", "unix://"+n.root); config != n.read(mountedConfig) {
		n.write("draft", config)
		must.Do(n.t, os.Rename(filepath.Join(n.root, "draft"), filepath.Join(n.root, mountedConfig)))
	}
	if serverChanged {
		n.startServer(server)
	}
	if pluginChanged && len(plugin.Spec.Containers) > 0 {
		n.mirror(plugin)
	}
	if serverChanged {
		n.write(startedFrom, n.running[serverManifest])
	}
}

func (n *node) startPlugin(pod corev1.Pod) {
	if n.plugin.Running() {
		n.plugin.Stop()
	}
	if len(pod.Spec.Containers) == 0 {
		return
	}
	container, binary := pod.Spec.Containers[0], rig.Daemon(n.t)
	if container.Image == upstreamImage {
		binary = rig.Peer(n.t)
	}
	// The nodes share one network and one file system.
	args := []string{"--health-port=" + n.healthAddr, "--listen=" + n.root + socket}
	for _, arg := range slices.Concat(container.Command, container.Args)[1:] {
		if !strings.HasPrefix(arg, "--health-port=") && !strings.HasPrefix(arg, "--listen=") {
			args = append(args, strings.Replace(arg, "-file=/", "-file="+n.root+"/", 1))
		}
	}
	must.Do(n.t, os.MkdirAll(filepath.Dir(n.root+socket), 0o755))
	n.plugin.Command = rig.Command{Path: binary, Args: args, Env: n.env}
	n.plugin.Start()
}

func (n *node) startServer(pod corev1.Pod) {
	n.serving.Lock()
	defer n.serving.Unlock()
	n.api.Kill()
	n.api.Args = nil
	for _, arg := range pod.Spec.Containers[0].Command {
		if arg == "--encryption-provider-config=/"+configFile {
			n.api.Args = append(n.api.Args, "--encryption-provider-config="+filepath.Join(n.root, mountedConfig))
		} else if strings.HasPrefix(arg, "--feature-gates=") || strings.Contains(arg, "automatic-reload") {
			n.api.Args = append(n.api.Args, arg)
		}
	}
	n.api.Start()
	n.api.WantSecrets()
}

// mirror shows a static pod in the API, as the kubelet does.
func (n *node) mirror(pod corev1.Pod) {
	const pods = "/api/v1/namespaces/kube-system/pods"
	pod.Name, pod.Spec.NodeName = "aws-encryption-provider-"+filepath.Base(n.root), "node"
	if pod.Annotations == nil {
		pod.Annotations = map[string]string{}
	}
	pod.Annotations[corev1.MirrorPodAnnotationKey] = "mirror"
	_, _ = n.api.Do(http.MethodDelete, pods+"/"+pod.Name+"?gracePeriodSeconds=0", nil) // the first time, there is none
	n.api.Await("the mirror pod to be accepted", func() error {
		_, err := n.api.Do(http.MethodPost, pods, must.Get(json.Marshal(pod)))
		return err
	})
}

// runKubelet follows the manifests until stop is called.
func (n *node) runKubelet() (stop func()) {
	return repeat(100*time.Millisecond, n.sync)
}

// repeat calls do at intervals, until stop is called.
func repeat(interval time.Duration, do func()) (stop func()) {
	stopped := make(chan struct{})
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(interval):
				do()
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stopped)
		wg.Wait()
	})
}
