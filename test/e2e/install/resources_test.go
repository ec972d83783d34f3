//go:build e2e

package install

import (
	"bytes"
	"net/http"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// ConfigMaps share a provider with Secrets, so on their way to plaintext two rules name them.
func TestKubeAPIServerTakesOneResourceOfARuleToPlaintext(t *testing.T) {
	kms := rig.StartKMS(t)
	today := generate(t, "pod", rig.Kubernetes, "--resources", "configmaps", "--key", kms.CreateKey("eu-west-1"), "--kms-endpoint", kms.URL(),
		"--listen", filepath.Join(rig.TempDir(t), "kms", "socket.sock"), "--health-port", rig.FreeAddr(t))
	rig.StartProcess(t, rig.Cmd(rig.Daemon(t), decode[corev1.Pod](t, must.ReadFile(t, today, pluginPod)).Spec.Containers[0].Command[1:]...))
	configIn := func(dir ...string) []string {
		return []string{"--encryption-provider-config=" + filepath.Join(append(dir, "encryption-config.yaml")...)}
	}
	api := rig.StartAPIServer(t, rig.APIServerOptions{Args: configIn(today)})
	secrets := api.Fill("secret", 2)
	const configMaps, stored = "/api/v1/namespaces/kube-system/configmaps", "/registry/configmaps/kube-system/mine"
	must.Get(api.Do(http.MethodPost, configMaps, []byte(`{"metadata": {"name": "mine"}, "data": {"a": "readable"}}`)))
	must.Equal(t, "plaintext at first", bytes.Contains(api.Etcd.Get(stored), []byte("readable")), false)

	plan := t.TempDir()
	rig.Cmd(rig.Kmsctl(t), "generate", "pod", "--from", today, "--kubernetes-version", rig.Kubernetes, "--off", "--resources", "configmaps", "--out", plan).Output(t)
	for _, stage := range must.Get(filepath.Glob(filepath.Join(plan, "stage-*"))) {
		api.Args = configIn(stage)
		api.Restart()
		must.Contain(t, string(must.Get(api.Do(http.MethodGet, configMaps, nil))), "readable")
		if filepath.Base(stage) == "stage-1" { // which writes plaintext, since today reads it already
			rig.Cmd(rig.Kmsctl(t), "migrate", "--kubeconfig", api.Kubeconfig, "--resources", "configmaps").Output(t)
		}
	}
	must.Equal(t, "plaintext in the end", bytes.Contains(api.Etcd.Get(stored), []byte("readable")), true)
	api.WantSecrets(secrets)
	api.Etcd.WantEncrypted("k8s:enc:kms:v2:aws-kms-v2:", secrets)
}
