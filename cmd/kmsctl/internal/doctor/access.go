package doctor

import (
	"errors"
	"fmt"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rehearse"
)

func sees(server *deployment.APIServer, s socket) bool {
	_, seen := server.Mounts.Locate(deployment.Place{Path: s.path})
	return seen
}

// access connects to the socket through kube-apiserver's mount, as its user.
func (t tree) access(node *deployment.Node, s socket, report *finding.Report) {
	if node.APIServer == nil || strings.HasPrefix(s.path, "@") || len(s.providers) == 0 && !sees(node.APIServer, s) {
		report.Passf(finding.Socket, "%s accepts connections", s.path)
		return
	}
	caller, err := rehearse.CallerOf(t.Tree, node.APIServer.Process)
	if err != nil {
		report.Notef("not checked: whether kube-apiserver may open %s, since %v", s.path, err)
		return
	}
	err = caller.Reach(t.Tree, s.top, s.path)
	cause := "kube-apiserver may not open " + s.path
	if closed, ok := errors.AsType[*rehearse.ClosedError](err); ok {
		report.Add(finding.SocketPermission, finding.Error, s.pos, cause+": "+closed.Cause(), closed.Fix())
	} else if err != nil {
		report.Add(finding.SocketPermission, finding.Error, s.pos, fmt.Sprintf("%s as user %d: %v", cause, caller.UID, err),
			"keep the socket itself, and no link to it, in the folder that kube-apiserver mounts, and remove any ACL that denies that user")
	} else {
		report.Passf(finding.Socket, "kube-apiserver's user %d may open %s", caller.UID, s.path)
	}
}
