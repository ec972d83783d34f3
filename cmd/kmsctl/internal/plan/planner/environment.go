package planner

import (
	"cmp"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/current"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

const (
	caBundleVariable    = "AWS_CA_BUNDLE"
	memoryLimitVariable = "GOMEMLIMIT"
)

// memoryLimit is a value of GOMEMLIMIT, near which Go collects garbage harder.
func memoryLimit(daemon config.Config) string { return strconv.Itoa(render.MemoryMiB(daemon)) + "MiB" }

var (
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// Of each pair, Go reads the first that is set.
	httpsProxy, httpProxy, noProxy = []string{"HTTPS_PROXY", "https_proxy"}, []string{"HTTP_PROXY", "http_proxy"}, []string{"NO_PROXY", "no_proxy"}
	metadataAddresses              = []string{"169.254.169.254", "fd00:ec2::254"}
	fileVariables                  = []string{
		"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "SSL_CERT_FILE", "SSL_CERT_DIR",
	}
)

func (r *reader) variable(spellings []string) string {
	return cmp.Or(r.Env[spellings[0]], r.Env[spellings[1]])
}

// readEnvironment adds --env to the variables that the plugin has so far.
func (r *reader) readEnvironment(daemon config.Config) {
	const flag = "env"
	proxied := false
	for _, pair := range r.options.Env {
		name, value, ok := strings.Cut(usertext.Tidy(pair), "=")
		name, value = strings.TrimSpace(name), usertext.Tidy(value)
		switch {
		case !ok || !variableName.MatchString(name):
			r.refuse(flag, "one is not of the form NAME=VALUE", "write it as HTTPS_PROXY=http://proxy.example.com:3128")
		case !utf8.ValidString(value) || strings.ContainsRune(value, 0):
			r.refuse(flag, "the value of "+name+" is not UTF-8 text", "retype it")
		case name == "AWS_SECRET_ACCESS_KEY" || name == "AWS_SESSION_TOKEN":
			r.refuse(flag, name+" would be copied to every place that holds the generated files", "put it in /root/.aws on the nodes, and give --profile")
		case name == caBundleVariable && (!r.Target.Unit || r.options.CABundle != ""):
			r.refuse(flag, name+" would name a file that is not delivered", "use --ca-bundle instead")
		case isProxy(name) && !validProxy(value):
			r.refuse(flag, "the value of "+name+" is not a proxy's URL", "write it as http://proxy.example.com:3128")
		default:
			r.Env[name] = value
			proxied = proxied || isProxy(name) || slices.Contains(noProxy, name)
		}
	}
	if proxied {
		r.bypassProxyForMetadata()
		if r.variable(httpsProxy) == "" && r.variable(httpProxy) != "" {
			r.warn(flag, "KMS is called over HTTPS, so HTTP_PROXY does not apply to it", "add --env HTTPS_PROXY=URL")
		}
	}
	ownEndpoint := cmp.Or(daemon.Endpoint, r.Env["AWS_ENDPOINT_URL_KMS"], r.Env["AWS_ENDPOINT_URL"]) != ""
	for _, name := range []string{"AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT"} {
		switch value := strings.ToLower(r.Env[name]); {
		case value != "" && value != "true" && value != "false":
			r.refuse(flag, "the AWS SDK refuses that value of "+name, "give true or false")
		case value == "true" && ownEndpoint:
			r.refuse(flag, "the AWS SDK refuses "+name+" together with an endpoint of your own", "keep one of them; the endpoint's URL can be a FIPS or dual-stack one")
		}
	}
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
func (r *reader) bypassProxyForMetadata() {
	if r.variable(httpsProxy) == "" && r.variable(httpProxy) == "" {
		return
	}
	name := noProxy[0]
	if r.Env[name] == "" && r.Env[noProxy[1]] != "" {
		name = noProxy[1]
	}
	hosts := usertext.TidyList(strings.Split(r.Env[name], ","))
	for _, address := range metadataAddresses {
		if !slices.Contains(hosts, address) {
			hosts = append(hosts, address)
		}
	}
	r.Env[name] = strings.Join(hosts, ",")
}

// refuseUnmountedFiles refuses a variable that names a file which a new pod cannot see.
func (r *reader) refuseUnmountedFiles() {
	for _, name := range fileVariables {
		if _, mounted := deployment.Below(render.AWSConfigDir, r.Env[name]); r.Env[name] != "" && !r.Target.Unit && (!mounted || !r.Profile) {
			r.refuse("env", name+" names a file that the pod does not mount", "put it in "+render.AWSConfigDir+" on the nodes, and give --profile, which mounts that")
		}
	}
}

// inherit gives a plugin that is new to its nodes the proxy and the SELinux label
// that kube-apiserver has there, unless the options say otherwise.
func (r *reader) inherit(now *current.Cluster) {
	env, seLinux := serverEnvironment(now)
	r.SELinux = r.SELinux || seLinux && !r.Target.Unit
	if slices.ContainsFunc(r.options.Env, func(pair string) bool {
		return strings.HasPrefix(strings.ToUpper(usertext.Tidy(pair)), httpsProxy[0]+"=")
	}) {
		return
	}
	if slices.ContainsFunc(env, func(pair string) bool { return strings.Contains(pair, "@") }) {
		r.refuse("env", "kube-apiserver's proxy has a password, which the plan would have to carry to the plugin's files",
			"give --env HTTPS_PROXY=URL, with a password only if the plan may hold it, or --env HTTPS_PROXY= if KMS needs no proxy")
	}
	r.options.Env = slices.Concat(env, r.options.Env)
}

// serverEnvironment returns, as --env and --selinux, what kops or its own manifest gives kube-apiserver.
func serverEnvironment(now *current.Cluster) (env []string, seLinux bool) {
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
	if server == nil {
		return nil, false
	}
	for _, name := range slices.Concat(httpsProxy, httpProxy, noProxy) {
		if value := server.Env[name]; value != "" && deployment.Known(value) {
			env = append(env, name+"="+value)
		}
	}
	return env, server.Pod != nil && server.Pod.Security(server.Container, "seLinuxOptions", "type").Exists()
}
