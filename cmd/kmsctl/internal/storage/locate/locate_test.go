package locate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/etcd"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/scan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// node returns flags for a tree with these files.
func node(t *testing.T, files map[string]string) *Flags {
	root := t.TempDir()
	for name, content := range files {
		must.Do(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		must.Do(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o600))
	}
	return &Flags{Root: root}
}

const manifest = "etc/kubernetes/manifests/kube-apiserver.yaml"

func pod(version, flags string) string {
	return `{apiVersion: v1, kind: Pod, metadata: {name: kube-apiserver}, spec: {
  containers: [{name: a, image: "kube-apiserver:` + version + `", command: [sh, -c, "exec kube-apiserver ` + flags + `"], volumeMounts: [{name: k, mountPath: /k}]}],
  volumes: [{name: k, hostPath: {path: /srv}}]}}`
}

func TestEtcdIsFoundInAManifestOrAUnit(t *testing.T) {
	const flags = "--etcd-servers=http://127.0.0.1:9,http://127.0.0.2:9 --etcd-prefix /tenant " +
		"--etcd-servers-overrides=/events#http://127.0.0.3:9,coordination.k8s.io/leases#http://127.0.0.3:9,/pods#http://127.0.0.2:9"
	for name, content := range map[string]string{
		manifest: pod("v1.34.0", flags),
		"etc/systemd/system/kube-apiserver.service": "[Service]\nExecStart=/usr/bin/kube-apiserver " + flags + "\n",
	} {
		f := node(t, map[string]string{name: content})
		server := must.Get(f.apiServer())
		must.Equal(t, name, fmt.Sprint(must.Get(etcdClusters(server))), "[{ [http://127.0.0.1:9 http://127.0.0.2:9]} {events [http://127.0.0.3:9]}]")
		must.Equal(t, name, must.Get(f.prefixOf(server)), "/tenant")
	}
}

func TestCertificatesAreFollowedToTheHost(t *testing.T) {
	f := node(t, map[string]string{manifest: pod("v1.34.0", "--etcd-cafile=/k/ca --etcd-certfile=/k/crt --etcd-keyfile=/k/key")})
	f.Etcd.CAFile = "own"
	got := must.Get(f.WithCertificates(must.Get(f.apiServer())))
	if want := (etcd.ServerOptions{CAFile: "own", CertFile: f.Root + "/srv/crt", KeyFile: f.Root + "/srv/key"}); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestWhatTheFilesDoNotSayIsNotGuessed(t *testing.T) {
	for flags, want := range map[string]string{
		"--etcd-servers=$SERVERS":                                    "give --etcd-endpoints",
		"--secure-port=443":                                          "give --etcd-endpoints",
		"--etcd-servers=http://127.0.0.1:9 --etcd-prefix=$P":         "give --etcd-prefix",
		"--etcd-servers=https://127.0.0.1:9 --etcd-cafile=/image/ca": "give --etcd-cacert",
		"--etcd-servers=https://127.0.0.1:9 --etcd-cafile=/k/absent": "srv/absent",
	} {
		if _, err := node(t, map[string]string{manifest: pod("v1.34.0", flags)}).Open(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flags, err, want)
		}
	}
	if _, err := node(t, nil).Open(t.Context()); !errors.Is(err, ErrNoAPIServer) {
		t.Errorf("an empty tree: %v", err)
	}
}

func TestTheNodesReleaseDecidesWhatARuleCovers(t *testing.T) {
	object := []byte(`{"apiVersion": "v1", "kind": "Any"}`)
	for version, want := range map[string]string{"v1.25.0": "pods/a/p", "v1.26.0": "example.com/widgets/w", "v1.27.0": "example.com/widgets/w pods/a/p"} {
		f := node(t, map[string]string{
			manifest:     pod(version, "--encryption-provider-config=/k/config"),
			"srv/config": "kind: EncryptionConfiguration\nresources: [{resources: [widgets.example.com, '*.'], providers: [{kms: {name: a, endpoint: 'unix:///k/s'}}]}]",
		})
		reader := must.Get(f.Opener(func(path string) (opener.Decrypter, error) {
			if path != f.Root+"/srv/s" {
				t.Errorf("the socket is %s", path)
			}
			return opener.Socket(path)
		}))
		var unreadable []string
		for _, key := range []string{"example.com/widgets/w", "pods/a/p"} {
			if reader.Check(t.Context(), scan.Parse("/registry/", etcd.Record{Key: "/registry/" + key, Value: object})) != nil {
				unreadable = append(unreadable, key)
			}
		}
		if reader.Close(); strings.Join(unreadable, " ") != want {
			t.Errorf("%s: plaintext is unreadable in %q, want %q", version, unreadable, want)
		}
	}
}
