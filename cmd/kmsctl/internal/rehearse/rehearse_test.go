package rehearse

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/storagetest"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/kmsemu"
)

const (
	pluginManifest = "/etc/kubernetes/manifests/kms.yaml"
	serverManifest = "/etc/kubernetes/manifests/kube-apiserver.yaml"
	configFile     = "/etc/kms/config.yaml"
	socket         = "/run/kms/s.sock"
)

func startFlags(t *testing.T, env []string, args ...string) *Rehearsal {
	t.Helper()
	r, err := StartFlags(t.Context(), append(args, "--listen="+socket), env)
	must.Do(t, err)
	t.Cleanup(func() { must.Do(t, r.Close()) })
	return r
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
	}
	must.Contain(t, err.Error(), parts...)
}

func TestAChildReadsOnlyWhatItsFlagsAllow(t *testing.T) {
	key := storagetest.StartKMS(t).CreateKey("eu-west-1")
	sample, err := startFlags(t, nil, "--key="+key, "--encryption-context=a=b").Try(t.Context(), "/var"+socket)
	must.Do(t, err)
	must.Equal(t, "the key id", sample.KeyID, key)

	forgetful, _ := startFlags(t, nil, "--key="+key, "--encryption-context=a=c").Socket(socket)
	wantError(t, Open(t.Context(), forgetful, sample), "does not accept the ciphertext")
	mindful, _ := startFlags(t, nil, "--key="+key, "--encryption-context=a=c", "--previous-encryption-context=a=b").Socket(socket)
	must.Do(t, Open(t.Context(), mindful, sample))
}

func TestTryNamesTheCause(t *testing.T) {
	kms := storagetest.StartKMS(t)
	key := kms.CreateKey("eu-west-1")
	_, err := startFlags(t, nil, "--key=alias/typo", "--region=eu-west-1").Try(t.Context(), socket)
	wantError(t, err, "alias/typo", "was not found")

	// Each child has credentials of its own.
	kms.Inject(kmsemu.Fault{AccessKey: "NODE", Action: kmsemu.Decrypt, Code: kmsemu.AccessDenied})
	_, err = startFlags(t, append(os.Environ(), "AWS_ACCESS_KEY_ID=NODE"), "--key="+key).Try(t.Context(), socket)
	wantError(t, err, key, "access denied for kms:Decrypt")
	_, err = startFlags(t, nil, "--key="+key).Try(t.Context(), socket)
	must.Do(t, err)
}

func TestAChildThatEndsSaysWhyAndLeavesNothing(t *testing.T) {
	storagetest.StartKMS(t)
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	_, err := StartFlags(t.Context(), []string{"--key=alias/k", "--region=eu-west-1", "--kms-endpoint=ftp://x"}, nil)
	wantError(t, err, "--kms-endpoint")

	pod := pluginPod("--key=alias/k", "--region=eu-west-1", "--kek-file=/etc/kms/keks")
	_, err = Start(t.Context(), StagedNode{Tree: nodefs.Tree(t.TempDir()), Files: []PendingFile{{Path: pluginManifest, Data: pod}}})
	wantError(t, err, "pod kube-system/kms would not start", "--kek-file", "no such file")
	must.Equal(t, "what is left", len(must.Get(os.ReadDir(temp))), 0)
}

// A parent that is killed closes the child's input, as Run does when its context ends.
func TestAChildCleansUpByItself(t *testing.T) {
	key := storagetest.StartKMS(t).CreateKey("eu-west-1")
	job := childJob{Args: []string{"--key=" + key}, Dir: must.Get(os.MkdirTemp("", "child"))}
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		defer stop()
		_ = await(ctx, []string{job.socket(0)}, func(context.Context) (string, error) { return "", nil }, nil)
	}()
	_, err := childPlugin.Run(ctx, nil, job)
	must.Do(t, err)
	if _, err := os.Stat(job.Dir); err == nil {
		t.Errorf("%s is left", job.Dir)
	}
}

func pluginPod(flags ...string) []byte {
	return []byte(`apiVersion: v1
kind: Pod
metadata: {name: kms, namespace: kube-system}
spec:
  containers:
  - name: kms
    image: aws-encryption-provider
    args: ["--listen=` + socket + `", "` + strings.Join(flags, `", "`) + `"]
    volumeMounts: [{name: s, mountPath: /run/kms}, {name: k, mountPath: /etc/kms}]
  volumes: [{name: s, hostPath: {path: /run/kms}}, {name: k, hostPath: {path: /etc/kms, type: Directory}}]
`)
}

func serverFiles(socketMount string) []PendingFile {
	return []PendingFile{{Path: serverManifest, Data: []byte(`apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  containers:
  - name: kube-apiserver
    image: kube-apiserver:v1.34.0
    command: [kube-apiserver, --encryption-provider-config=` + configFile + `]
    volumeMounts: [{name: s, mountPath: ` + socketMount + `}, {name: k, mountPath: /etc/kms}]
  volumes: [{name: s, hostPath: {path: /run/kms}}, {name: k, hostPath: {path: /etc/kms}}]
`)}, {Path: configFile, Data: []byte(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{kms: {name: aws, apiVersion: v2, endpoint: "unix:///kms/s.sock"}}]}]
`)}}
}

func TestAStageIsRehearsedFromItsFilesAndNotTheNodes(t *testing.T) {
	kms := storagetest.StartKMS(t)
	old, key := kms.CreateKey("eu-west-1"), kms.CreateKey("eu-west-1")
	tree := nodefs.Tree(t.TempDir())
	must.WriteFile(t, tree.Name(pluginManifest), pluginPod("--key="+old))
	_, recipients := storagetest.KeyPair(t)
	files := []PendingFile{
		{Path: pluginManifest, Data: pluginPod("--key="+key, "--recovery-recipients-file=/etc/kms/recipients")},
		{Path: "/etc/kms/recipients", Data: []byte(must.ReadFile(t, recipients))},
	}

	r, err := Start(t.Context(), StagedNode{Tree: tree, Files: append(serverFiles("/kms"), files...), Sockets: []string{socket}})
	must.Do(t, err)
	defer r.Close()
	sample, err := r.Try(t.Context(), tree.Real(socket))
	must.Do(t, err)
	must.Contain(t, sample.KeyID, key+"#")
	must.Contain(t, must.ReadFile(t, tree.Name(pluginManifest)), old)

	_, err = Start(t.Context(), StagedNode{Tree: tree, Files: append(serverFiles("/elsewhere"), files...)})
	wantError(t, err, "kube-apiserver would not see /kms/s.sock")
	_, err = Start(t.Context(), StagedNode{Tree: tree, Files: files, Sockets: []string{"/run/other.sock"}})
	wantError(t, err, "no plugin", "/run/other.sock")
}

func TestSweepRemovesOnlyWhatNobodyHolds(t *testing.T) {
	tree := nodefs.Tree(t.TempDir())
	spares := map[string]*spare{}
	for _, name := range []string{"held", "killed", "rebooted"} {
		s := must.Get(claim(tree, nodefs.RehearsalPrefix+name))
		defer s.lock.Close()
		spares[name] = s
		must.WriteFile(t, s.manifest(), pluginPod("--key=alias/k"))
	}
	dead := must.WriteFile(t, tree.Name("/run/kms/.rehearsal"), "")
	must.WriteFile(t, filepath.Join(spares["killed"].dir(), socketList), dead)
	must.Do(t, spares["killed"].lock.Close())
	must.Do(t, os.RemoveAll(spares["rebooted"].dir()))
	must.Equal(t, "plugins that count as installed", len(must.Get(StagedNode{Tree: tree}.Load()).Plugins), 0)
	must.Equal(t, "abandoned spares", strings.Join(Abandoned(tree), " "), spares["killed"].manifest()+" "+spares["rebooted"].manifest())

	must.Do(t, Sweep(t.Context(), tree))
	must.Equal(t, "spares", strings.Join(spareNames(tree), " "), spares["held"].name)
	must.Equal(t, "sockets", len(tree.Names("/run/kms")), 0)
}
