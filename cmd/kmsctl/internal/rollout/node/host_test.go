package node

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestWriteKeepsModeAndLinksAndLeavesNoDraft(t *testing.T) {
	root := t.TempDir()
	h, manifests := Host{Tree: nodefs.Tree(root)}, filepath.Join(root, "etc/kubernetes/manifests")
	must.Do(t, h.Write(plan.File{Path: "/etc/kubernetes/manifests/a b.yaml", Mode: "0640", Group: "root"}, []byte("one")))
	must.Do(t, os.Symlink("/etc/kubernetes/manifests/a b.yaml", filepath.Join(root, "link")))
	must.Do(t, os.WriteFile(filepath.Join(root, "etc/kubernetes", ".kmsctl-draft-a b.yaml"), []byte("left by a killed run"), 0o666))
	must.Do(t, h.Write(plan.File{Path: "/link", Mode: "0600"}, []byte("two")))

	file := filepath.Join(manifests, "a b.yaml")
	if text, mode := string(must.Get(os.ReadFile(file))), must.Get(os.Stat(file)).Mode(); text != "two" || mode != 0o640 {
		t.Errorf("the file holds %q, with the mode %v", text, mode)
	}
	if names := slices.Concat(h.Tree.Names("/etc/kubernetes"), h.Tree.Names("/etc/kubernetes/manifests")); len(names) != 2 {
		t.Errorf("the folders hold %q", names)
	}
}
