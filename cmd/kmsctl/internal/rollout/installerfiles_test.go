package rollout

import (
	"io"
	"path/filepath"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/command/generate"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestAnInstallersPodIsFoundForTheRehearsal(t *testing.T) {
	const (
		key, image = "arn:aws:kms:eu-west-1:111122223333:key/1111abcd-12ab-34cd-56ef-1234567890ab", "registry.example.com/plugin:typo"
		kops       = "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: prod.example.com}\nspec: {kubernetesVersion: 1.34.3}\n"
		clusterAPI = "apiVersion: controlplane.cluster.x-k8s.io/v1beta1\nkind: KubeadmControlPlane\nmetadata: {name: prod}\nspec: {version: v1.34.3, kubeadmConfigSpec: {}}\n"
	)
	for _, c := range []struct {
		target, today, flag string
		found               bool
	}{
		{"kops", kops, "--format=direct", true},
		{"terraform", kops, "--format=direct", true},
		{"cluster-api", clusterAPI, "--format=direct", true},
		{"kops", kops, "--env=HTTPS_PROXY=http://user:password@proxy.example.com:3128", false},
	} {
		out, cmd := t.TempDir(), generate.Command()
		cmd.SetArgs([]string{c.target, "--from", must.WriteFile(t, filepath.Join(t.TempDir(), "cluster.yaml"), c.today), "--out", out, "--key", key, "--image", image, c.flag})
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		must.Do(t, cmd.Execute())
		stage := must.Get(plan.Load(out)).Stages[1]
		files := installerPod(filepath.Join(out, stage.Dir), stage)
		if must.Equal(t, c.target+" "+c.flag, len(files) == 1, c.found); len(files) > 0 {
			must.Contain(t, files[0].Content, "kind: Pod", image)
		}
	}
}
