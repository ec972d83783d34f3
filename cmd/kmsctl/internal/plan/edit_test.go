package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

var firstEncryption = Edit{
	Config: "/etc/kms/config.yaml", NewFlag: true, Mounts: []Mount{{"kms", "/etc/kms"}},
	DropKMSv1Gate: true, Exclude: []string{"kms-providers"},
}

func serverPod(command string) []byte {
	return []byte(`kind: Pod
spec:
  containers:
  - name: sidecar
  - name: kube-apiserver
    command: [` + command + `]
    livenessProbe: {httpGet: {path: /healthz}}
    startupProbe: {httpGet: {path: /livez}}
  volumes: [{name: kms}]
`)
}

func TestAnEditOfAPodChangesOnlyWhatItNames(t *testing.T) {
	const want = `kind: Pod
spec:
  containers:
  - name: sidecar
  - name: kube-apiserver
    command: [kube-apiserver, --feature-gates=A=true, --encryption-provider-config=/etc/kms/config.yaml]
    livenessProbe: {httpGet: {path: "/healthz?exclude=kms-providers"}}
    startupProbe: {httpGet: {path: /livez}}
    volumeMounts: [{name: kms-2, mountPath: /etc/kms, readOnly: true}]
  volumes: [{name: kms}, {name: kms-2, hostPath: {path: /etc/kms, type: DirectoryOrCreate}}]
`
	file, today := File{Edit: &firstEncryption}, serverPod("kube-apiserver, '--feature-gates=KMSv1=true,A=true'")
	edited := must.Get(file.Render(today))
	if !Same(edited, []byte(want)) || !file.Matches(edited) || file.Matches(today) || file.Matches(nil) {
		t.Errorf("got:\n%s", edited)
	}
}

func TestAnEditRefusesAPodThatItCannotChange(t *testing.T) {
	for command, want := range map[string]string{
		"kube-apiserver, --encryption_provider_config, /other.yaml": "the plan did not start from",
		"/bin/sh, -c, exec kube-apiserver":                          "a shell starts kube-apiserver",
	} {
		_, err := File{Path: "/manifest.yaml", Edit: &firstEncryption}.Render(serverPod(command))
		must.Contain(t, fmt.Sprint(err), "/manifest.yaml", want)
	}
}

func TestAnEditOfAUnitExtendsTheCommandInForce(t *testing.T) {
	edit := firstEncryption
	edit.Unit = true
	const flag = " \\\n  --encryption-provider-config=/etc/kms/config.yaml"
	// In each unit, | stands where the flag goes.
	for _, unit := range []string{
		"ExecStart=/server|\nRestart=always\n",
		"ExecStart=/old\nExecStart=\nExecStart=/server --v=2|\n",
		"ExecStart=/server \\\n# --encryption-provider-config=/old.yaml\n  --v=2|\n",
	} {
		file := File{Edit: &edit}
		edited := must.Get(file.Render([]byte(strings.ReplaceAll(unit, "|", ""))))
		must.Equal(t, "the unit", string(edited), strings.ReplaceAll(unit, "|", flag))
		must.Equal(t, "it needs no second edit", file.Matches(edited), true)
	}
}

func TestAnEditOfKubeadmsConfigurationFollowsItsSchema(t *testing.T) {
	for version, args := range map[string]struct{ today, want string }{
		"v1beta3": {"{feature-gates: KMSv1=true}", "{encryption-provider-config: /etc/kms/config.yaml}"},
		"v1beta4": {"[{name: feature-gates, value: KMSv1=true}]", "[{name: encryption-provider-config, value: /etc/kms/config.yaml}]"},
	} {
		start := "apiVersion: kubeadm.k8s.io/" + version + "\nkind: ClusterConfiguration\napiServer:\n  extraArgs: "
		want := start + args.want + "\n  extraVolumes: [{name: kms, hostPath: /etc/kms, mountPath: /etc/kms, pathType: DirectoryOrCreate, readOnly: true}]\n"
		for _, given := range []string{start + args.today, want} {
			if edited := must.Get(firstEncryption.ClusterConfiguration([]byte(given))); !Same([]byte(edited), []byte(want)) {
				t.Errorf("%s gives:\n%s", version, edited)
			}
		}
	}
}
