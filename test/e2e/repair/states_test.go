//go:build e2e

package repair

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

var secretsOnly = []string{"secrets"}

// newTLSNode returns a node whose manifest names etcd's TLS address and certificates.
func newTLSNode(t *testing.T) *node {
	etcd := rig.StartEtcd(t)
	secure := etcd.ServeTLS()
	n := newNode(t, etcd, "--etcd-servers="+secure.URL, "--etcd-cafile=/pki/ca.crt", "--etcd-certfile=/pki/client.crt", "--etcd-keyfile=/pki/client.key")
	must.Do(t, os.CopyFS(filepath.Join(n.root, "etc/kubernetes/pki"), os.DirFS(filepath.Dir(secure.CAFile))))
	return n
}

func TestWhatIsNotDamageFailsEveryGateAndIsLeftAlone(t *testing.T) {
	t.Parallel()
	n := newTLSNode(t)
	local := rig.AESCBC("key1", bytes.Repeat([]byte{1}, 32))
	// Years of data: a Secret under each provider that the cluster has had.
	var providers []rig.Provider
	var secrets []rig.Secrets
	for i, p := range []rig.Provider{rig.Identity(), local, n.v1("old"), n.v2("aws")} {
		providers = append([]rig.Provider{p}, providers...)
		n.configure(secretsOnly, providers...)
		n.api.Restart()
		secrets = append(secrets, n.api.Fill([]string{"plain", "local", "v1", "v2"}[i], 2))
	}
	n.wantWorkingCluster(secrets...)
	n.backUp()
	n.api.Kill()
	elsewhere := n.kms.CreateKey("us-east-1")

	for _, state := range []struct {
		name        string
		enter       func() (leave func())
		victim      string
		cause, cure string
		cured       func()
	}{
		{name: "the provider was renamed", victim: "v2-0", cause: "unknown-provider", cure: `keep "new" as it is`,
			enter: func() func() { n.configure(secretsOnly, n.v2("new"), n.v1("old"), local, rig.Identity()); return nil }},
		{name: "v1 was dropped", victim: "v1-0", cause: "unknown-provider", cure: `apiVersion v1 and the name "old"`,
			enter: func() func() { n.configure(secretsOnly, n.v2("aws"), local, rig.Identity()); return nil }},
		{name: "identity was dropped", victim: "plain-0", cause: "unknown-provider", cure: "identity: {}",
			enter: func() func() { n.configure(secretsOnly, providers[:3]...); return nil }},
		{name: "the rule was dropped", victim: "v2-0", cause: "unknown-provider", cure: "to the rule for secrets",
			enter: func() func() { n.configure([]string{"configmaps"}, providers...); return nil }},
		{name: "the local key has a new secret", victim: "local-0", cause: "wrong-local-key", cure: "list the earlier secret too",
			enter: func() func() {
				n.configure(secretsOnly, n.v2("aws"), n.v1("old"), rig.AESCBC("key1", make([]byte, 32)), rig.Identity())
				return nil
			},
			cured: func() {
				n.configure(secretsOnly, n.v2("aws"), n.v1("old"), rig.AESCBC("key1", make([]byte, 32)), local, rig.Identity())
			}},
		{name: "the context has changed", victim: "v1-0", cause: "wrong-context", cure: "--previous-encryption-context",
			enter: func() func() { n.runPlugin(n.key, "--encryption-context=cluster=new"); return nil },
			cured: func() {
				n.runPlugin(n.key, "--encryption-context=cluster=new", "--previous-encryption-context=cluster=prod")
			}},
		{name: "the region has changed", victim: "v2-0", cause: "refused", cure: "--previous-key=" + n.key,
			enter: func() func() { n.runPlugin(elsewhere, prodContext); return nil },
			cured: func() { n.runPlugin(elsewhere, prodContext, "--previous-key="+n.key) }},
		{name: "the earlier key is disabled", victim: "v2-0", cause: "refused", cure: "cancel any deletion of " + n.key,
			enter: func() func() {
				n.kms.SetState(n.key, kmsemu.Disabled)
				n.runPlugin(n.kms.CreateKey(region), prodContext)
				return func() { n.kms.SetState(n.key, kmsemu.Enabled) }
			}},
		{name: "the plugin is down", victim: "v2-0", cause: "outage", cure: "start the plugin",
			enter: func() func() { n.plugin.Kill(); return nil }},
	} {
		t.Log(state.name)
		leave, victim := state.enter(), rig.SecretKey(state.victim)
		n.kmsctl(1, "doctor", "after a restart kube-apiserver will not read", state.cure)
		n.unchanged(func() {
			n.kmsctl(1, "repair --from-snapshot backup.db --quarantine quarantine --delete "+victim, state.cause+": ", victim, state.cure, "Nothing was changed")
		})
		if rig.Full() {
			n.wantRestartToFail()
		}
		if state.cured != nil {
			state.cured()
			n.kmsctl(0, "doctor", "once the plugin restarts with the flags in its files, KMS opens")
		}
		if leave != nil {
			leave()
		}
		n.configure(secretsOnly, providers...)
		n.runPlugin(n.key, prodContext)
	}

	t.Log("the manifest has changed, and the plugin has not restarted yet")
	n.kmsctl(1, "doctor --key "+elsewhere+" "+prodContext+" --previous-key "+n.kms.CreateKey("us-west-2"), "flags that doctor was given, it will not open")
	n.kmsctl(0, "doctor --key "+elsewhere+" "+prodContext+" --previous-key "+n.key, "flags that doctor was given, KMS opens")
	n.describePlugin(n.key)
	n.kmsctl(1, "doctor", "it will not open 2 wrapped keys that it opens now", "it will not open 1 wrapped key")

	t.Log("the plugin's flags are filled in when it starts")
	n.pod("kms", "aws-encryption-provider", []string{"/bin/sh", "-c", "exec /aws-encryption-provider --listen=/s/kms.sock --key=$(cat /s/key) " +
		"--kms-endpoint=" + n.kms.URL() + " --health-port=" + n.plugin.HealthAddr}, map[string]string{"/s": "/run/kms"})
	n.kmsctl(1, "doctor", "cannot tell whether the plugin on", "give doctor the flags")
	n.kmsctl(1, "doctor --key "+n.key, "flags that doctor was given, it will not open")
	n.kmsctl(0, "doctor --key "+n.key+" "+prodContext, "flags that doctor was given, KMS opens")
	n.describePlugin(n.key, prodContext)

	t.Log("there is nothing to read")
	n.unchanged(func() {
		n.kmsctl(1, "repair --quarantine quarantine --delete "+rig.SecretKey("v2-0"), "no unreadable object has that etcd key")
	})
	for code, gate := range map[int]string{1: "doctor", 2: "repair"} {
		n.kmsctl(code, gate+" --etcd-prefix /other", "try --etcd-prefix /registry")
	}
	n.etcd.Kill()
	n.kmsctl(1, "doctor", "cannot tell whether this node will read")
	n.kmsctl(2, "repair", "connection refused")
	n.kmsctl(2, "inspect --require-format direct", "connection refused")
}

// wantRestartToFail checks that the gates are right: a new kube-apiserver cannot list the Secrets.
func (n *node) wantRestartToFail() {
	n.api.Launch()
	defer n.api.Kill()
	n.api.Await("the list of Secrets to fail", func() error {
		_, err := n.api.Do(http.MethodGet, "/api/v1/secrets?limit=500", nil)
		if rig.StatusCode(err) == http.StatusInternalServerError {
			return nil
		}
		return errors.Join(errors.New("it has not failed to decrypt"), err)
	})
}

// The cure for a renamed provider, and inspect's gates on the way from plaintext to a clean etcd.
func TestRenamedProviderAndFirstEncryption(t *testing.T) {
	t.Parallel()
	n := newTLSNode(t)
	n.runPlugin(n.key, prodContext, "--format=envelope")
	gates := []string{"--require-encrypted=secrets", "--require-key=" + n.key, "--require-format=envelope"}
	migrate := func() { rig.Cmd(rig.Kmsctl(t), "migrate", "--kubeconfig", n.api.Kubeconfig).Output(t) }

	n.configure(secretsOnly, rig.Identity(), n.v2("aws"))
	n.api.Start()
	for _, gate := range gates {
		n.kmsctl(1, "inspect "+gate, "NOT PROVEN", "no object")
	}
	older := n.api.Fill("older", 3)
	for _, gate := range gates {
		n.kmsctl(1, "inspect "+gate, "NOT PROVEN", "3 Secrets stored in plaintext")
	}

	n.configure(secretsOnly, n.v2("aws"), rig.Identity())
	n.api.Restart()
	migrate()
	all := "inspect " + strings.Join(gates, " ")
	out := n.kmsctl(0, all, "kube-apiserver.yaml", " other resources)", "at least 3 old revisions")
	n.kmsctl(1, "inspect --require-key "+n.kms.CreateKey(region), "3 objects, encrypted under "+n.key)
	for line := range strings.Lines(out) {
		if args, ok := strings.CutPrefix(line, "  etcdctl "); ok {
			rig.Cmd(rig.EtcdTool(n, "etcdctl"), append(strings.Fields(args), "--command-timeout", rig.Patience.String())...).Output(n)
		}
	}
	if out := n.kmsctl(0, all); strings.Contains(out, "Warning") {
		t.Errorf("still a warning:\n%s", out)
	}
	if snapshot := must.Get(os.ReadFile(n.etcd.Snapshot())); bytes.Contains(snapshot, []byte(older["older-0"])) {
		t.Error("the commands that inspect gave have left plaintext in etcd's file")
	}

	// With every resource encrypted, and a server that writes under the new name before anyone notices.
	everything := []string{"*.*"}
	n.configure(everything, n.v2("new"), n.v2("aws"), rig.Identity())
	n.api.Restart()
	newer := n.api.Fill("newer", 2)
	n.configure(everything, n.v2("new"), rig.Identity())
	n.kmsctl(1, "repair", "unknown-provider: 3 objects", `list both: keep "new"`, `the name "aws"`, "kmsctl migrate")
	n.configure(everything, n.v2("aws"), rig.Identity())
	n.kmsctl(1, "repair", rig.SecretKey("newer-0"))

	n.configure(everything, n.v2("new"), n.v2("aws"), rig.Identity())
	n.kmsctl(0, "repair")
	migrate()
	n.configure(everything, n.v2("new"), rig.Identity())
	n.api.Restart()
	n.wantWorkingCluster(older, newer)
}

// With *.* and no identity, kube-apiserver still keeps its own bookkeeping in plaintext.
func TestEverythingEncryptedFromTheStart(t *testing.T) {
	t.Parallel()
	etcd := rig.StartEtcd(t)
	own := rig.StartEtcd(t)
	n := newNode(t, etcd, "--etcd-servers="+etcd.URL, "--etcd-servers-overrides=/secrets#"+own.URL, "--etcd-prefix=/tenant")
	n.api.Args = []string{"--etcd-servers-overrides=/secrets#" + own.URL, "--etcd-prefix=/tenant"}
	n.configure([]string{"*.*"}, n.v2("aws"))
	n.api.Start()
	secrets := n.api.Fill("s", 2)
	if len(etcd.List("/tenant/ranges/")) == 0 {
		t.Fatal("kube-apiserver has stored no bookkeeping")
	}
	n.wantWorkingCluster(secrets)
	n.kmsctl(0, "inspect --require-encrypted *.*,secrets --require-key "+n.key)

	// The etcd of an override is read and mended too.
	const key = "/tenant/secrets/default/s-0"
	must.Get(own.KV.Put(t.Context(), &etcdserverpb.PutRequest{Key: []byte(key), Value: own.Get(key)[:40]}))
	n.kmsctl(1, "inspect --require-encrypted secrets", key)
	n.kmsctl(0, "repair --quarantine quarantine --delete "+key, "deleted: "+key)
	delete(secrets, "s-0")
	n.api.WantSecrets(secrets)
}
