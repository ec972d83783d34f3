//go:build e2e && linux

package bed

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/tls"
	"crypto/x509"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

// PushImage publishes an image whose name starts with Registry. programs maps
// each path in the image to the file on this machine that it gets. The image
// also has Debian's C library.
func (c *Cluster) PushImage(image string, programs map[string]string, entrypoint ...string) {
	c.t.Helper()
	libraries := filepath.Join(c.parts.debian, "lib/x86_64-linux-gnu")
	contents := map[string]string{
		"/lib64/ld-linux-x86-64.so.2":     filepath.Join(libraries, "ld-linux-x86-64.so.2"),
		"/lib/x86_64-linux-gnu/libc.so.6": filepath.Join(libraries, "libc.so.6"),
	}
	maps.Copy(contents, programs)

	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	for _, path := range slices.Sorted(maps.Keys(contents)) {
		content := must.ReadFile(c.t, contents[path])
		must.Do(c.t, writer.WriteHeader(&tar.Header{Name: path[1:], Mode: 0o755, Size: int64(len(content))}))
		must.Get(io.WriteString(writer, content))
	}
	must.Do(c.t, writer.Close())
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	layer := must.Get(tarball.LayerFromOpener(open, tarball.WithCompressionLevel(gzip.NoCompression)))
	base := must.Get(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: "amd64", RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: entrypoint, Env: []string{"PATH=/usr/local/bin:/usr/bin"}},
	}))

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(must.ReadFile(c.t, c.parts.keys, "registry.crt")))
	transport := &http.Transport{DialContext: c.network.dialer(workstationIP), TLSClientConfig: &tls.Config{RootCAs: roots}}
	defer transport.CloseIdleConnections()
	must.Do(c.t, remote.Write(must.Get(name.NewTag(image)), must.Get(mutate.AppendLayers(base, layer)),
		remote.WithTransport(transport), remote.WithAuth(&authn.Basic{Username: registryUser, Password: registryPassword})))
}

// pushKubernetes publishes the images that kubeadm asks for.
func (c *Cluster) pushKubernetes() {
	const repository, bin = Registry + "/k8s/", "/usr/local/bin/"
	for _, program := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"} {
		c.PushImage(repository+program+":v"+rig.Kubernetes, map[string]string{bin + program: kubeTool(c.t, program)})
	}
	c.PushImage(repository+"etcd:3.4.16-0", map[string]string{bin + "etcd": etcdTool(c.t, "etcd")})
	c.PushImage(repository+"pause:3.10.1", map[string]string{bin + "sleep": filepath.Join(c.parts.debian, "bin/sleep")}, "sleep", "infinity")
}
