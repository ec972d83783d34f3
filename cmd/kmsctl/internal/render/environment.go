package render

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/today"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

const (
	caBundleVariable    = "AWS_CA_BUNDLE"
	memoryLimitVariable = "GOMEMLIMIT"
)

// memoryMiB is what the daemon needs under its heaviest load (docs/performance.md),
// and 1 KiB for each entry of its caches.
func memoryMiB(daemon config.Config) int { return 96 + (daemon.CacheSize*len(daemon.Keys)+1023)/1024 }

// memoryLimit is a value of GOMEMLIMIT, near which Go collects garbage harder.
func memoryLimit(daemon config.Config) string { return strconv.Itoa(memoryMiB(daemon)) + "MiB" }

var (
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// Of each pair, Go reads the first that is set.
	httpsProxy, httpProxy, noProxy = []string{"HTTPS_PROXY", "https_proxy"}, []string{"HTTP_PROXY", "http_proxy"}, []string{"NO_PROXY", "no_proxy"}
	metadataAddresses              = []string{"169.254.169.254", "fd00:ec2::254"}
	fileVariables                  = []string{
		"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "SSL_CERT_FILE", "SSL_CERT_DIR",
	}
)

func (p *Plan) variable(spellings []string) string {
	return cmp.Or(p.Env[spellings[0]], p.Env[spellings[1]])
}

// readEnvironment adds --env to the variables that the plugin has so far.
func (p *planner) readEnvironment(daemon config.Config) {
	const flag = "env"
	proxied := false
	for _, pair := range p.options.Env {
		name, value, ok := strings.Cut(usertext.Tidy(pair), "=")
		name, value = strings.TrimSpace(name), usertext.Tidy(value)
		switch {
		case !ok || !variableName.MatchString(name):
			p.refuse(flag, "one is not of the form NAME=VALUE", "write it as HTTPS_PROXY=http://proxy.example.com:3128")
		case !utf8.ValidString(value) || strings.ContainsRune(value, 0):
			p.refuse(flag, "the value of "+name+" is not UTF-8 text", "retype it")
		case name == "AWS_SECRET_ACCESS_KEY" || name == "AWS_SESSION_TOKEN":
			p.refuse(flag, name+" would be copied to every place that holds the generated files", "put it in /root/.aws on the nodes, and give --profile")
		case name == caBundleVariable && (!p.target.Unit || p.options.CABundle != ""):
			p.refuse(flag, name+" would name a file that is not delivered", "use --ca-bundle instead")
		case isProxy(name) && !validProxy(value):
			p.refuse(flag, "the value of "+name+" is not a proxy's URL", "write it as http://proxy.example.com:3128")
		default:
			p.Env[name] = value
			proxied = proxied || isProxy(name) || slices.Contains(noProxy, name)
		}
	}
	if proxied {
		p.bypassProxyForMetadata()
		if p.variable(httpsProxy) == "" && p.variable(httpProxy) != "" {
			p.warn(flag, "KMS is called over HTTPS, so HTTP_PROXY does not apply to it", "add --env HTTPS_PROXY=URL")
		}
	}
	ownEndpoint := cmp.Or(daemon.Endpoint, p.Env["AWS_ENDPOINT_URL_KMS"], p.Env["AWS_ENDPOINT_URL"]) != ""
	for _, name := range []string{"AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT"} {
		switch value := strings.ToLower(p.Env[name]); {
		case value != "" && value != "true" && value != "false":
			p.refuse(flag, "the AWS SDK refuses that value of "+name, "give true or false")
		case value == "true" && ownEndpoint:
			p.refuse(flag, "the AWS SDK refuses "+name+" together with an endpoint of your own", "keep one of them; the endpoint's URL can be a FIPS or dual-stack one")
		}
	}
}

func (p *Plan) hasProxyPassword() bool {
	return strings.Contains(p.variable(httpsProxy)+p.variable(httpProxy), "@")
}

func isProxy(name string) bool {
	return slices.Contains(httpsProxy, name) || slices.Contains(httpProxy, name)
}

func validProxy(value string) bool {
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	u, err := url.Parse(value)
	return value == "http://" || err == nil && u.Hostname() != "" && slices.Contains([]string{"http", "https", "socks5", "socks5h"}, u.Scheme)
}

// bypassProxyForMetadata keeps the request for credentials on the node: through
// a proxy it would fail, or be answered with the proxy's own role.
func (p *Plan) bypassProxyForMetadata() {
	if p.variable(httpsProxy) == "" && p.variable(httpProxy) == "" {
		return
	}
	name := noProxy[0]
	if p.Env[name] == "" && p.Env[noProxy[1]] != "" {
		name = noProxy[1]
	}
	hosts := usertext.TidyList(strings.Split(p.Env[name], ","))
	for _, address := range metadataAddresses {
		if !slices.Contains(hosts, address) {
			hosts = append(hosts, address)
		}
	}
	p.Env[name] = strings.Join(hosts, ",")
}

// refuseUnmountedFiles refuses a variable that names a file which a new pod cannot see.
func (p *planner) refuseUnmountedFiles() {
	for _, name := range fileVariables {
		if _, mounted := deployment.Below(awsConfigDir, p.Env[name]); p.Env[name] != "" && !p.target.Unit && (!mounted || !p.Profile) {
			p.refuse("env", name+" names a file that the pod does not mount", "put it in "+awsConfigDir+" on the nodes, and give --profile, which mounts that")
		}
	}
}

// inheritedEnvironment returns, as --env and --selinux, what kops gives
// kube-apiserver and not a file asset's pod. A plugin that is new to a node also
// takes what kube-apiserver's own manifest has.
func inheritedEnvironment(now *today.Cluster) (env []string, seLinux bool) {
	if now.Installer != nil && now.Installer.Installer == deployment.Kops {
		spec := now.Installer.Spec
		proxy := spec.Get("egressProxy")
		if host := proxy.Get("httpProxy", "host").Text(); host != "" {
			if port, _ := proxy.Get("httpProxy", "port").Int(); port != 0 {
				host = net.JoinHostPort(host, strconv.Itoa(port))
			}
			env = []string{"HTTPS_PROXY=http://" + host, "HTTP_PROXY=http://" + host, "NO_PROXY=" + proxy.Get("excludes").Text()}
		}
		return env, spec.Get("containerd", "selinuxEnabled").True()
	}
	server := now.APIServer()
	if now.Plugin != nil || server == nil {
		return nil, false
	}
	for _, name := range slices.Concat(httpsProxy, httpProxy, noProxy) {
		if value := server.Env[name]; value != "" && deployment.Known(value) {
			env = append(env, fmt.Sprintf("%s=%s", name, value))
		}
	}
	return env, server.Pod != nil && server.Pod.Security(server.Container, "seLinuxOptions", "type").Exists()
}
