package node

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func TestAPrivateKeyAmongTheRecipientsStaysOnTheNode(t *testing.T) {
	const pod = `{apiVersion: v1, kind: Pod, metadata: {name: %[1]s}, spec: {hostNetwork: true,
  volumes: [{name: kms, hostPath: {path: /etc/kms}}],
  containers: [{name: c, image: "%[1]s:v1.34.3", command: [%[1]s, %[2]s], volumeMounts: [{name: kms, mountPath: /etc/kms}]}]}}`
	root, identity := t.TempDir(), must.Get(age.GenerateX25519Identity())
	for name, content := range map[string]string{
		"etc/kubernetes/manifests/server.yaml": fmt.Sprintf(pod, "kube-apiserver", "--encryption-provider-config=/etc/kms/config.yaml"),
		"etc/kubernetes/manifests/plugin.yaml": fmt.Sprintf(pod, "aws-encryption-provider", "--key=alias/k8s, --recovery-recipients-file=/etc/kms/recipients"),
		"etc/kms/config.yaml":                  "{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: []}",
	} {
		must.WriteFile(t, filepath.Join(root, name), content)
	}
	for _, action := range []Action{Files, JoinFiles} {
		for content, leaves := range map[string]bool{identity.Recipient().String(): true, identity.String(): false} {
			must.WriteFile(t, filepath.Join(root, "etc/kms/recipients"), content)
			answer := Host{Tree: nodefs.Tree(root)}.Do(t.Context(), Request{Action: action})
			sent := answer.Error
			for _, file := range answer.Files {
				sent += string(file.Data)
			}
			if strings.Contains(sent, content) != leaves || (answer.Error == "") != leaves {
				t.Errorf("%s of %.8s...: %d files, and the error %q", action, content, len(answer.Files), answer.Error)
			}
		}
	}
}
