package deployment

import (
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// APIServer is kube-apiserver, as its pod, its unit or its installer starts it.
type APIServer struct {
	*Process
	// MountsPos is where a missing mount would go.
	MountsPos yamlfile.Pos
	// AfterUpgrade is what a newer kops will mount instead, if that is less.
	AfterUpgrade Mounts
}

// RunningAPIServer reads a process's command line. It returns nil for another program's.
func RunningAPIServer(argv []string) *APIServer {
	var words []Word
	for _, arg := range argv {
		words = append(words, Word{Text: arg})
	}
	if len(argv) < 2 || !isAPIServer(path.Base(argv[0]), words[1:]) {
		return nil
	}
	return &APIServer{Process: &Process{Program: argv[0], Argv: words[1:]}}
}

// ConfigFlag returns the path of the EncryptionConfiguration.
func (a *APIServer) ConfigFlag() (Word, bool) {
	if flag, ok := a.Flag("encryption-provider-config"); ok {
		return flag, flag.Text != ""
	}
	flag, _ := a.Flag("experimental-encryption-provider-config")
	return flag, flag.Text != ""
}

// Reloads reports whether it watches its EncryptionConfiguration.
func (a *APIServer) Reloads() bool {
	flag, given := a.Flag("encryption-provider-config-automatic-reload")
	on, _ := strconv.ParseBool(flag.Text)
	return on || given && flag.Text == ""
}

// AllKnown reports whether the files give every argument in full.
func (a *APIServer) AllKnown() bool {
	return !slices.ContainsFunc(a.Argv, func(w Word) bool { return strings.HasPrefix(w.Text, unknown) })
}

// Gate returns the value of a feature gate, and whether it is set.
func (a *APIServer) Gate(name string) (on, set bool) {
	for _, pair := range a.List("feature-gates") {
		gate, value, _ := strings.Cut(strings.TrimPrefix(pair, "kube:"), "=")
		if parsed, err := strconv.ParseBool(strings.TrimSpace(value)); err == nil && strings.TrimSpace(gate) == name {
			on, set = parsed, true
		}
	}
	return on, set
}

// Admits reports whether an admission plugin that is off by default is turned on.
func (a *APIServer) Admits(plugin string) bool {
	return slices.Contains(append(a.List("enable-admission-plugins"), a.List("admission-control")...), plugin)
}

// EtcdEndpoints returns the endpoints of --etcd-servers that use TLS.
func (a *APIServer) EtcdEndpoints() []*url.URL {
	var endpoints []*url.URL
	for _, server := range a.List("etcd-servers") {
		if endpoint, err := url.Parse(server); err == nil && endpoint.Scheme == "https" {
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints
}

func (a *APIServer) addFlag(name, value string, at yamlfile.Node) {
	if at.Exists() {
		a.Argv = append(a.Argv, Word{"--" + name + "=" + value, at.Pos()})
	}
}
