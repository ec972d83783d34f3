package node

import (
	"slices"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
)

func TestEverySocketOfTheChangedPluginIsRehearsed(t *testing.T) {
	wrapped := func(paths ...string) *deployment.Plugin {
		p := &deployment.Plugin{Process: &deployment.Process{Wrapper: "/go-runner"}, AllSockets: true}
		for _, path := range paths {
			p.Sockets = append(p.Sockets, deployment.Socket{Path: path})
		}
		return p
	}
	v := &view{
		Host: Host{Tree: nodefs.Tree(t.TempDir())},
		node: &deployment.Node{Plugins: []*deployment.Plugin{wrapped("/kms/a", "/kms/b"), wrapped("/kms/other")}},
	}
	v.stage.Plugin.Socket = "/kms/a"
	if got := v.coldSockets([]string{"/kms/other", "/kms/b", "/kms/a"}); !slices.Equal(got, []string{"/kms/a", "/kms/b"}) {
		t.Errorf("rehearses %q", got)
	}
}
