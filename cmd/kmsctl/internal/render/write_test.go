package render

import "testing"

func TestOnlyTheKubeletsFolderIsRefused(t *testing.T) {
	if checkFolder("/etc/kubernetes/./manifests/") == nil || checkFolder("manifests") != nil {
		t.Error("only the kubelet's own folder should be refused")
	}
}
