package rig

import (
	"path/filepath"
	"testing"
)

// NewestKubernetes is the release of test/kubernetes137. Of its programs there
// is only kube-apiserver.
const NewestKubernetes = "1.37.2"

// EachCurrentRelease runs test on Kubernetes and, under E2E_FULL, on NewestKubernetes.
func EachCurrentRelease(t *testing.T, test func(t *testing.T, version string)) {
	t.Parallel()
	for _, version := range []string{Kubernetes, NewestKubernetes} {
		t.Run(version, func(t *testing.T) {
			if version == NewestKubernetes {
				NeedFull(t)
			}
			t.Parallel()
			test(t, version)
		})
	}
}

// newestAPIServer builds kube-apiserver once, which takes ten minutes of CPU.
func newestAPIServer(t testing.TB) string {
	t.Helper()
	path := filepath.Join(ToolsDir(t), "kube-apiserver-"+NewestKubernetes)
	defer lock(t, path+".lock")()
	if !exists(path) {
		const stamp = " -X k8s.io/component-base/version."
		goCommand(t, "build", "-C", filepath.Join("test", "kubernetes137"), "-trimpath", "-buildvcs=false", "-gcflags=k8s.io/...=-N -l -dwarf=false",
			"-ldflags=-s -w"+stamp+"gitVersion=v"+NewestKubernetes+stamp+"gitMajor=1"+stamp+"gitMinor=37", "-o", path, ".")
	}
	return path
}
