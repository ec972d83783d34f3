//go:build e2e

// Package gates_test puts real API servers and etcd into wrong states, in which
// no command that vouches for encryption may exit 0.
package gates_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/yaml"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const (
	region       = "eu-west-1"
	olderRelease = "1.30.3"

	leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
	// lostValue is stored under a key that no server has.
	lostValue = "k8s:enc:aesgcm:v1:lost:0123456789"
)

// A cluster is two API servers that read all five providers, and write with
// the right one. Tests spoil the second.
type cluster struct {
	t             *testing.T
	kms           *kmsemu.Server
	plugin        *rig.Plugin
	key, keyID    string
	etcd          *rig.Etcd
	tls           rig.EtcdTLS
	first, second *rig.APIServer
	secrets       rig.Secrets

	right, otherKey, v1, aescbc, identity rig.Provider

	audit rig.Command // the CronJob's command line, under its service account
}

func startCluster(t *testing.T, version string, auditFlags ...string) *cluster {
	c := &cluster{t: t, kms: rig.StartKMS(t), etcd: rig.StartEtcd(t)}
	c.tls, c.key = c.etcd.ServeTLS(), c.kms.CreateKey(region)
	c.plugin = rig.StartPlugin(t, rig.PluginOptions{Key: c.key, Endpoint: c.kms.URL(), Args: []string{"--format=envelope"}})
	other := rig.StartPlugin(t, rig.PluginOptions{Key: c.kms.CreateKey(region), Endpoint: c.kms.URL()})
	c.keyID = c.plugin.WaitReady()
	c.right, c.otherKey, c.v1 = rig.KMSv2("right", c.plugin.Socket), rig.KMSv2("other", other.Socket), rig.KMSv1("old", other.Socket)
	c.aescbc, c.identity = rig.AESCBC("local", bytes.Repeat([]byte("k"), 32)), rig.Identity()

	c.first = rig.NewAPIServer(t, rig.APIServerOptions{
		Version: version, Etcd: c.etcd, Providers: c.providers(c.right),
		Users: []rig.User{{Name: "kmsctl-migrate"}, {Name: "kmsctl-status"}},
		Args:  []string{"--authorization-mode=RBAC", "--service-account-issuer=https://cluster.example.com", "--api-audiences=cluster"},
	})
	c.second = c.first.Sibling()
	c.first.Start()
	c.second.Args = append(c.second.Args, "--service-account-issuer="+c.first.URL)
	c.second.Launch()
	c.secrets = c.first.Fill("app", 10)
	c.grantDocumentedRole("by-hand.md", "kmsctl-migrate")
	c.grantDocumentedRole("monitoring.md", "kmsctl-status")
	c.installAudit(auditFlags)
	c.second.WaitReady()
	return c
}

// providers returns all five, with one in front.
func (c *cluster) providers(first rig.Provider) []rig.Provider {
	all := []rig.Provider{first}
	for _, p := range []rig.Provider{c.right, c.otherKey, c.v1, c.aescbc, c.identity} {
		if p.Prefix() != first.Prefix() {
			all = append(all, p)
		}
	}
	return all
}

func (c *cluster) kubectl(stdin string, args ...string) string {
	c.t.Helper()
	cmd := c.first.Kubectl(args...)
	cmd.Stdin = stdin
	return cmd.Output(c.t)
}

// grantDocumentedRole gives the role that a page shows to the user of the same name.
func (c *cluster) grantDocumentedRole(page, name string) {
	text, err := os.ReadFile(filepath.Join(rig.Root(c.t), "docs", page))
	must.Do(c.t, err)
	role := regexp.MustCompile("```yaml\n([^`]*name: " + name + "[^`]*)```").FindSubmatch(text)
	if role == nil {
		c.t.Fatalf("docs/%s has no role %s", page, name)
	}
	c.kubectl(string(role[1]), "create", "-f", "-")
	c.kubectl("", "create", "clusterrolebinding", name, "--clusterrole", name, "--user", name)
}

func (c *cluster) installAudit(flags []string) {
	c.kubectl(c.kmsctl(append([]string{"generate", "audit", "--key", c.key, "--image", "registry.example.com/kms:kmsctl-v1", c.servers(),
		"--etcd-endpoints", c.tls.URL, "--etcd-cacert", c.tls.CAFile, "--etcd-cert", c.tls.CertFile, "--etcd-key", c.tls.KeyFile}, flags...)...).Output(c.t),
		"create", "--warnings-as-errors", "-f", "-")
	var job batchv1.CronJob
	must.Do(c.t, yaml.Unmarshal([]byte(c.kubectl("", "-n", "kube-system", "get", "cronjob", "kmsctl-audit", "-o", "yaml")), &job))
	pod := job.Spec.JobTemplate.Spec.Template.Spec

	config, err := clientcmd.LoadFromFile(c.first.Kubeconfig)
	must.Do(c.t, err)
	for _, user := range config.AuthInfos {
		user.Token = strings.TrimSpace(c.kubectl("", "-n", "kube-system", "create", "token", pod.ServiceAccountName))
	}
	kubeconfig := filepath.Join(c.t.TempDir(), "kubeconfig")
	must.Do(c.t, clientcmd.WriteToFile(*config, kubeconfig))
	c.audit = rig.Command{Path: rig.Kmsctl(c.t), Args: pod.Containers[0].Args, Env: []string{"KUBECONFIG=" + kubeconfig}}
	rig.Eventually(c.t, "the audit's role to take effect", func() error {
		if result := c.first.Kubectl("--kubeconfig", kubeconfig, "-n", "kube-system", "auth", "can-i", "create", "secrets").Run(c.t); result.Code != 0 {
			return errors.New(result.Stdout + result.Stderr)
		}
		return nil
	})
}

func (c *cluster) servers() string { return "--servers=" + c.first.URL + "," + c.second.URL }

func (c *cluster) kmsctl(args ...string) rig.Command { return rig.Cmd(rig.Kmsctl(c.t), args...) }

func (c *cluster) migrate(user string, args ...string) rig.Command {
	return c.kmsctl(append([]string{"migrate", "--kubeconfig", c.first.KubeconfigFor(user), c.servers(), "--require-key-id", c.keyID}, args...)...)
}

func (c *cluster) status(user string, args ...string) rig.Command {
	return c.kmsctl(append([]string{"status", "--kubeconfig", c.first.KubeconfigFor(user), c.servers(), "--root", c.t.TempDir()}, args...)...)
}

func (c *cluster) statusProof(user string, args ...string) rig.Command {
	return c.status(user, append([]string{"--require-key", c.key, "--etcd-endpoints", c.etcd.URL}, args...)...)
}

func (c *cluster) inspect(args ...string) rig.Command {
	return c.kmsctl(append([]string{"inspect", "--etcd-endpoints", c.etcd.URL, "--region", region, "--kms-endpoint", c.kms.URL()}, args...)...)
}

// want runs a command, which must exit with code and print each of texts.
func want(t *testing.T, code int, cmd rig.Command, texts ...string) string {
	t.Helper()
	result := cmd.Run(t)
	output := result.Stdout + result.Stderr
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("%q did not print %q:\n%s", cmd.Args, text, output)
		}
	}
	if result.Code != code {
		t.Errorf("%q: exit status %d, want %d\n%s", cmd.Args, result.Code, code, output)
	}
	return result.Stdout
}

// wantFailure runs a gate, which may refuse to start or say that it has no proof.
func wantFailure(t *testing.T, gate rig.Command) {
	t.Helper()
	if result := gate.Run(t); result.Code == 0 {
		t.Errorf("%q passed:\n%s%s", gate.Args, result.Stdout, result.Stderr)
	}
}

// wantChanged checks how many of the stored Secrets do adds, changes or removes.
func (c *cluster) wantChanged(n int, do func()) {
	c.t.Helper()
	before := c.etcd.List("/registry/secrets/")
	do()
	after := c.etcd.List("/registry/secrets/")
	changed := max(len(before)-len(after), 0)
	for key, value := range after {
		if !bytes.Equal(before[key], value) {
			changed++
		}
	}
	if changed != n {
		c.t.Errorf("%d stored Secrets changed, want %d", changed, n)
	}
}
