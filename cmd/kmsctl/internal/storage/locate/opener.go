package locate

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
)

// Opener returns what opens objects as this node's kube-apiserver would. connect
// gets the path of each socket; opener.Socket is the usual choice.
func (f *Flags) Opener(connect func(path string) (opener.Decrypter, error)) (*opener.Opener, error) {
	server, err := f.apiServer()
	if err != nil && f.EncryptionConfig == "" {
		return nil, fmt.Errorf("%w; run this as root on a control-plane node, or give --encryption-config FILE", err)
	}
	rules, err := f.rules(server)
	if err != nil {
		return nil, err
	}
	return opener.New(rules, f.Node.Kubernetes, func(endpoint string) (opener.Decrypter, error) {
		path, err := encconfig.SocketOf(endpoint)
		if err != nil {
			return nil, fmt.Errorf("its endpoint %w", err)
		}
		if strings.HasPrefix(path, "@") {
			return connect(path)
		}
		if server != nil {
			if onHost, mounted := nodefs.OnHost(server.Process, path); mounted {
				path = onHost
			} else if f.EncryptionConfig == "" {
				return nil, fmt.Errorf("kube-apiserver mounts no folder of the host that holds %s; mount the socket's folder", path)
			}
		}
		return connect(f.Tree().Real(path))
	})
}

// rules returns none if kube-apiserver has no EncryptionConfiguration.
func (f *Flags) rules(server *deployment.APIServer) (encconfig.Rules, error) {
	file := f.EncryptionConfig
	if file == "" {
		flag, given := server.ConfigFlag()
		if !given && server.AllKnown() {
			return nil, nil
		}
		var err error
		if file, err = f.hostFile(server, flag, "--encryption-config FILE"); err != nil {
			return nil, err
		}
	}
	rules, err := encconfig.Load(file)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this as root", err)
	}
	return rules, err
}
