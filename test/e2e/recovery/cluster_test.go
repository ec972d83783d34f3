//go:build e2e

package recovery

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const (
	region            = "eu-west-1"
	encryptionContext = "cluster=prod"
)

// etcdRelease is an etcd server, and the program that restores its snapshots.
type etcdRelease struct {
	server, restorer string
	canBump          bool
}

func etcd34(t *testing.T) etcdRelease {
	return etcdRelease{server: rig.EtcdTool(t, "etcd"), restorer: rig.EtcdTool(t, "etcdctl")}
}

func etcd37(t *testing.T) etcdRelease {
	server, etcdutl := rig.Etcd37(t)
	return etcdRelease{server: server, restorer: etcdutl, canBump: true}
}

// cluster is one control-plane node, and the folder in which its operator works.
type cluster struct {
	t       *testing.T
	page    *page
	release etcdRelease
	dir     string
	kms     *kmsemu.Server
	plugin  *rig.Plugin
	api     *rig.APIServer
	events  *rig.Etcd
	secrets rig.Secrets
	token   string // bound to the Secret prod/db
}

// newCluster starts no program.
func newCluster(t *testing.T, release etcdRelease, kms *kmsemu.Server) *cluster {
	c := &cluster{t: t, page: readPage(t), release: release, dir: t.TempDir(), kms: kms}
	for name, path := range map[string]string{"kmsctl": rig.Kmsctl(t), "kubectl": rig.KubeTool(t, "kubectl", rig.Kubernetes), "etcdutl": release.restorer} {
		must.Do(t, os.Symlink(path, c.path(name)))
	}
	return c
}

func startCluster(t *testing.T, release etcdRelease) *cluster {
	c := newCluster(t, release, rig.StartKMS(t))
	c.plugin = rig.StartPlugin(t, rig.PluginOptions{
		Key: c.kms.CreateKey(region), Endpoint: c.kms.URL(), Args: []string{"--encryption-context=" + encryptionContext},
	})
	c.events = rig.StartEtcdAt(t, release.server)
	c.api = rig.StartAPIServer(t, rig.APIServerOptions{
		Etcd: rig.StartEtcdAt(t, release.server), Providers: []rig.Provider{rig.KMSv2("aws", c.plugin.Socket), rig.Identity()},
		Args: []string{"--etcd-servers-overrides=/events#" + c.events.URL},
	})
	must.Do(t, c.api.CreateNamespace("prod"))
	c.secrets = c.api.Fill("prod/s", 20)
	c.put("prod/db", "password")

	db := c.objects()["Secret prod/db"]
	c.post("/api/v1/namespaces/prod/serviceaccounts", `{"metadata":{"name":"app"}}`, nil)
	c.post("/api/v1/namespaces/prod/configmaps",
		`{"metadata":{"name":"owned","ownerReferences":[{"apiVersion":"v1","kind":"Secret","name":"db","uid":"`+db.UID+`"}]}}`, nil)
	var request struct{ Status struct{ Token string } }
	c.post("/api/v1/namespaces/prod/serviceaccounts/app/token",
		`{"spec":{"boundObjectRef":{"apiVersion":"v1","kind":"Secret","name":"db"}}}`, &request)
	c.token = request.Status.Token
	return c
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *cluster) put(name, value string) {
	must.Do(c.t, c.api.CreateSecret(name, value))
	c.secrets[name] = value
}

func (c *cluster) post(path, body string, answer any) {
	c.t.Helper()
	data, err := c.api.Do(http.MethodPost, path, []byte(body))
	if must.Do(c.t, err); answer != nil {
		must.Do(c.t, json.Unmarshal(data, answer))
	}
}

// shell runs a command line in the operator's folder, and checks its exit status.
func (c *cluster) shell(code int, command string, env ...string) string {
	c.t.Helper()
	if c.api != nil {
		env = append(env, "KUBECONFIG="+c.api.Kubeconfig, "CONTEXT="+must.Get(clientcmd.LoadFromFile(c.api.Kubeconfig)).CurrentContext)
	}
	r := rig.Command{Path: "sh", Args: []string{"-uc", command}, Dir: c.dir, Env: append(env,
		"PATH="+c.dir+":"+os.Getenv("PATH"), "HOME="+c.dir,
		"AWS_ENDPOINT_URL="+c.kms.URL(), "ENCRYPTION_CONTEXT="+encryptionContext,
	)}.Run(c.t)
	if r.Code != code {
		c.t.Fatalf("%s: exit status %d, want %d:\n%s%s", command, r.Code, code, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// follow runs a command of the page, which must succeed.
func (c *cluster) follow(heading, start string, env ...string) string {
	c.t.Helper()
	return c.shell(0, c.page.take(c.t, heading, start), env...)
}

// backUp saves backup.db and backup.db.gz.
func (c *cluster) backUp() {
	c.shell(0, `cp "$SAVED" backup.db && gzip -c backup.db >backup.db.gz`, "SAVED="+c.api.Etcd.Snapshot())
}

// snapshotOnNode runs the page's kmsctl snapshot under a heading, on a node whose unit describes the cluster.
func (c *cluster) snapshotOnNode(heading string) {
	c.t.Helper()
	config := rig.WriteEncryptionConfig(c.t, c.api.Providers, c.api.Resources...)
	c.shell(0, `rm -f backup.db*; mkdir -p "node/etc/systemd/system" "node$(dirname "$SOCKET")"; ln -f "$SOCKET" "node$SOCKET"; cp "$CONFIG" node/etc/encryption.yaml
printf '[Service]\nExecStart=/usr/bin/kube-apiserver %s\n' "$FLAGS" >node/etc/systemd/system/kube-apiserver.service`,
		"SOCKET="+c.plugin.Socket, "CONFIG="+config,
		"FLAGS=--encryption-provider-config=/etc/encryption.yaml --etcd-servers="+c.api.Etcd.URL+" --etcd-servers-overrides=/events#"+c.events.URL)
	c.shell(0, strings.TrimPrefix(c.page.take(c.t, heading, "sudo kmsctl snapshot"), "sudo ")+" --root node")
}

// restore follows "Restore a snapshot". The plugin restarts too, so that no
// cache can hide a failure.
func (c *cluster) restore(snapshot string) {
	c.t.Helper()
	c.api.Kill()
	c.restoreEtcd(c.api.Etcd, snapshot)
	c.plugin.Restart()
	c.api.Start()
	c.follow("Restore a snapshot", "kubectl")
}

func (c *cluster) restoreEtcd(etcd *rig.Etcd, snapshot string) {
	c.t.Helper()
	etcd.Kill()
	must.Do(c.t, os.RemoveAll(etcd.DataDir))
	command := c.page.take(c.t, "Restore a snapshot", "etcdutl")
	if !c.release.canBump {
		command, _, _ = strings.Cut(command, "--bump-revision")
	}
	c.shell(0, command, "SNAPSHOT="+snapshot, "DATA_DIR="+etcd.DataDir, "NAME=default", "MEMBERS=default="+etcd.PeerURL, "PEER_URL="+etcd.PeerURL)
	etcd.Start()
}

// wantWorking checks that the cluster is ready, holds exactly its Secrets, and
// takes a new one.
func (c *cluster) wantWorking() {
	c.t.Helper()
	c.api.WaitReady()
	c.api.WantSecrets(c.secrets)
	if got := must.Get(c.api.ListSecrets()); !maps.Equal(got, c.secrets) {
		c.t.Fatalf("got the Secrets %q\nwant %q", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(c.secrets)))
	}
	written := rig.Secrets{"probe": "a write after the drill"}
	must.Do(c.t, c.api.CreateSecret("probe", written["probe"]))
	c.api.Etcd.WantEncrypted(c.api.Providers[0].Prefix(), written)
	must.Do(c.t, c.api.DeleteSecret("probe"))
}

type metadata struct {
	Namespace, Name, UID, ResourceVersion, CreationTimestamp string
	OwnerReferences                                          []struct{ UID string }
}

// objects returns the metadata of the cluster's objects, by kind and name.
func (c *cluster) objects() map[string]metadata {
	var list struct {
		Items []struct {
			Kind     string
			Metadata metadata
		}
	}
	text := c.shell(0, "kubectl get -A -o json secrets,configmaps,serviceaccounts,namespaces,services,priorityclasses")
	must.Do(c.t, json.Unmarshal([]byte(text), &list))
	all := map[string]metadata{}
	for _, item := range list.Items {
		all[fmt.Sprintf("%s %s/%s", item.Kind, item.Metadata.Namespace, item.Metadata.Name)] = item.Metadata
	}
	return all
}

func (c *cluster) tokenIsValid() bool {
	var review struct{ Status struct{ Authenticated bool } }
	c.post("/apis/authentication.k8s.io/v1/tokenreviews", `{"spec":{"token":"`+c.token+`"}}`, &review)
	return review.Status.Authenticated
}
