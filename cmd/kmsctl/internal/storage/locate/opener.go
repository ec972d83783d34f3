package locate

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/encconfig"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/object"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/opener"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/storage/stored"
)

// Reader returns what opens objects as this node's kube-apiserver would. connect
// gets the path of each socket; opener.Socket is the usual choice.
func (f *Flags) Reader(prefix stored.Prefix, connect func(path string) (opener.Plugin, error)) (*opener.Reader, error) {
	server, err := f.apiServer()
	if err != nil && f.EncryptionConfig == "" {
		return nil, fmt.Errorf("%w; run this as root on a control-plane node, or give --encryption-config FILE", err)
	}
	rules, err := f.rules(server)
	if err != nil {
		return nil, err
	}
	return opener.New(rules, prefix, func(endpoint string) (opener.Plugin, error) {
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
		return connect(f.tree().Real(path))
	})
}

// rules returns none if kube-apiserver has no EncryptionConfiguration.
func (f *Flags) rules(server *deployment.APIServer) ([]apiserverv1.ResourceConfiguration, error) {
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
	rules, err := opener.LoadRules(file)
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this as root", err)
	} else if err != nil {
		return nil, err
	}
	for i, rule := range rules {
		rules[i].Resources = slices.DeleteFunc(rule.Resources, func(entry string) bool { return ignores(f.Node.Kubernetes, entry) })
	}
	return rules, nil
}

// ignores reports whether a release accepts an entry of resources, and encrypts nothing for it.
func ignores(kubernetes releases.Version, entry string) bool {
	_, group, _ := strings.Cut(entry, ".")
	switch {
	case kubernetes.IsZero():
		return false
	case strings.HasPrefix(entry, "*"):
		return kubernetes.Before(releases.Release(27))
	}
	custom := !object.IsBuiltInGroup(group) && group != "apiextensions.k8s.io" && group != "apiregistration.k8s.io"
	return custom && kubernetes.Before(releases.Release(26))
}
