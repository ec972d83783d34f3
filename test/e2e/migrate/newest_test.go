//go:build e2e

package migrate_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const labellingPolicy = `apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: touch.static.k8s.io}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]
  mutations:
  - patchType: ApplyConfiguration
    applyConfiguration: {expression: 'Object{metadata: Object.metadata{labels: {"touched": "yes"}}}'}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: touch.static.k8s.io}
spec: {policyName: touch.static.k8s.io}
`

// No API lists such a policy.
func TestPolicyFromAFile(t *testing.T) {
	rig.NeedFull(t)
	t.Parallel()
	policies, config := t.TempDir(), filepath.Join(t.TempDir(), "admission.yaml")
	must.Do(t, os.WriteFile(filepath.Join(policies, "touch.yaml"), []byte(labellingPolicy), 0o644))
	must.Do(t, os.WriteFile(config, []byte(`apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
- name: MutatingAdmissionPolicy
  configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: MutatingAdmissionPolicyConfiguration, staticManifestsDir: `+policies+"}\n"), 0o644))
	api := rig.StartAPIServer(t, rig.APIServerOptions{Version: rig.NewestKubernetes, Args: []string{"--admission-control-config-file=" + config}})
	api.Fill("app", 100)

	before := api.Etcd.List("/registry/secrets/")
	m := migrate(t, 1, api.Kubeconfig, "--servers", api.URL)
	m.want(t, counts{Objects: 100, Failed: 100})
	must.Contain(t, m.Failures[0].Error, "left alone")
	wantStored(t, api.Etcd, "/registry/secrets/", before)
}

// This is why migrate, status and the docs warn of it.
func TestUnsafeDeletionDestroysAnIntactSecret(t *testing.T) {
	rig.NeedFull(t)
	t.Parallel()
	kms := rig.StartKMS(t)
	old := rig.StartPlugin(t, rig.PluginOptions{Key: kms.CreateKey(region), Endpoint: kms.URL()})
	current := rig.StartPlugin(t, rig.PluginOptions{Key: kms.CreateKey(region), Endpoint: kms.URL()})
	api := rig.StartAPIServer(t, rig.APIServerOptions{Version: rig.NewestKubernetes, Providers: []rig.Provider{rig.KMSv2("aws", old.Socket)}})
	must.Do(t, api.CreateSecret("intact", "v"))

	kms.SetState(old.Key, kmsemu.Disabled)
	api.Kill()
	api.Providers = []rig.Provider{rig.KMSv2("aws", current.Socket)}
	api.Launch()
	api.Await("all but its caches", func() error {
		_, err := api.Do(http.MethodGet, "/readyz?exclude=informer-sync&exclude=poststarthook/storage-readiness", nil)
		return err
	})
	const warning = "Do not force its deletion"
	must.Contain(t, wantExit(t, kmsctl(t, "status", "--kubeconfig", api.Kubeconfig, "--root", t.TempDir()).Run(t), 1).Stdout, "cannot fill its caches", warning)
	must.Contain(t, migrate(t, 1, api.Kubeconfig).Failures[0].Error, "cannot decrypt", warning)

	send(t, api, http.MethodDelete, "/api/v1/namespaces/default/secrets/intact", `{"ignoreStoreReadErrorWithClusterBreakingPotential":true}`)
	must.Equal(t, "stored Secrets", len(api.Etcd.List("/registry/secrets/")), 0)
}
