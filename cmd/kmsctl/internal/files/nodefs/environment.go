package nodefs

import (
	"cmp"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
)

// environment is the variables under which AWS is called.
type environment map[string]string

func ownEnvironment() environment {
	env := environment{}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

// OwnEnvironment returns this process's environment, for a child that calls AWS.
func OwnEnvironment() []string { return ownEnvironment().list() }

func (e environment) list() []string {
	var list []string
	for name, value := range e {
		list = append(list, name+"="+value)
	}
	// For a web identity or a profile's role, the SDK heeds only the variable for STS.
	if endpoint := e["AWS_ENDPOINT_URL"]; endpoint != "" && e["AWS_ENDPOINT_URL_STS"] == "" {
		list = append(list, "AWS_ENDPOINT_URL_STS="+endpoint)
	}
	return list
}

const (
	configFile      = "AWS_CONFIG_FILE"
	credentialsFile = "AWS_SHARED_CREDENTIALS_FILE"
	tokenFile       = "AWS_WEB_IDENTITY_TOKEN_FILE"
	noMetadata      = "AWS_EC2_METADATA_DISABLED"
)

var (
	// forSDK matches the variables that the SDK, or its HTTP client, reads.
	forSDK = regexp.MustCompile(`^(AWS_.*|SSL_CERT_(FILE|DIR)|(?i:(https?|no)_proxy))$`)
	// fences say where AWS is not. The user's hold unless the plugin has its own.
	fences = regexp.MustCompile(`^AWS_(ENDPOINT_URL.*|EC2_METADATA_(DISABLED|SERVICE_ENDPOINT))$`)
	// sources each give the SDK credentials.
	sources = []string{"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", tokenFile, "AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"}
	// notFromHere matches a setting of a shared file that runs a program, writes a cache, or names a path in the container.
	notFromHere = regexp.MustCompile(`(?im)^[ \t]*(credential_process|sso_session|sso_start_url|login_session|web_identity_token_file)[ \t]*[=:]`)
	hasKeys     = regexp.MustCompile(`(?im)^[ \t]*(aws_access_key_id|role_arn)[ \t]*[=:]`)
)

// PluginEnvironment returns the plugin's environment, with its paths followed to
// the host. Where its credentials cannot be had, it says so and gives the user's.
func (t Tree) PluginEnvironment(p *deployment.Plugin, report *finding.Report) []string {
	own := ownEnvironment()
	env, obstacle := t.pluginVariables(p, report)
	hasSource := slices.ContainsFunc(sources, func(name string) bool { return env[name] != "" })
	for _, name := range []string{configFile, credentialsFile} {
		data, _ := deployment.ReadFile(env[name])
		hasSource = hasSource || hasKeys.Match(data)
		if setting := notFromHere.FindSubmatch(data); setting != nil {
			obstacle = "its AWS files use " + string(setting[1])
		}
	}
	if obstacle == "" && !hasSource && strings.EqualFold(own[noMetadata], "true") && env[noMetadata] == "" {
		obstacle = "it relies on the instance's role, and " + noMetadata + " is set here"
	}

	if obstacle != "" {
		report.Notef("not checked: the credentials of %s, since %s; AWS was called with this shell's", p.Name(), obstacle)
		for name, value := range env {
			if fences.MatchString(name) || strings.HasSuffix(name, "_REGION") {
				own[name] = value
			}
		}
		return own.list()
	}
	for _, name := range slices.Sorted(maps.Keys(own)) {
		_, set := env[name]
		redirects := strings.HasPrefix(name, "AWS_ENDPOINT_URL")
		switch {
		case set, redirects && p.Env["AWS_ENDPOINT_URL"] != "":
		case fences.MatchString(name):
			env[name] = own[name]
			if redirects {
				report.Notef("%s of this shell was used, though %s does not have it", name, p.Name())
			}
		case !forSDK.MatchString(name):
			env[name] = own[name]
		}
	}
	return env.list()
}

// pluginVariables returns what the plugin sets for the SDK, and why that is not
// enough to have its credentials, if so.
func (t Tree) pluginVariables(p *deployment.Plugin, report *finding.Report) (env environment, obstacle string) {
	home := t.home(p)
	env = environment{configFile: path.Join(home, ".aws/config"), credentialsFile: path.Join(home, ".aws/credentials")}
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		if value := p.Env[name]; forSDK.MatchString(name) && !deployment.Known(value) {
			obstacle = "its " + name + " is not in the manifest"
		} else if forSDK.MatchString(name) && value != "" {
			env[name] = value
		}
	}
	if p.Container.Has("envFrom") || p.Unit != nil && p.Unit.EnvironmentUnknown {
		obstacle = "some of its environment is not in the manifest"
	}
	for _, name := range []string{configFile, credentialsFile, tokenFile, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "AWS_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"} {
		inside, set := env[name]
		if !set {
			continue
		}
		file, reachable := OnHost(p.Process, inside)
		_, _, mounted := p.Mounts.Resolve(inside)
		shared := name == configFile || name == credentialsFile
		switch {
		case reachable:
			env[name] = t.Real(file)
		case shared && !mounted && p.Env[name] == "":
			env[name] = os.DevNull // the image has none, and the user's must not stand in
		case shared || strings.Contains(name, "TOKEN"):
			obstacle = "its " + inside + " is not a file of the host"
		default:
			report.Notef("the %s of %s is not a file of the host, so AWS's certificates were verified with this machine's", name, p.Name())
			delete(env, name)
		}
	}
	return env, obstacle
}

// AWSFiles returns the node's paths of the shared files in which the plugin's SDK looks for credentials.
func (t Tree) AWSFiles(p *deployment.Plugin) []string {
	var files []string
	for variable, name := range map[string]string{configFile: ".aws/config", credentialsFile: ".aws/credentials"} {
		if file, onHost := OnHost(p.Process, cmp.Or(p.Env[variable], path.Join(t.home(p), name))); onHost {
			files = append(files, file)
		}
	}
	slices.Sort(files)
	return files
}

func (t Tree) home(p *deployment.Plugin) string {
	if home := p.Env["HOME"]; home != "" {
		return home
	}
	if user := t.Account("/etc/passwd", p.User.Name); len(user) > 5 && p.Unit != nil {
		return user[5]
	}
	return "/root" // as the image sets it
}
