package plan

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// Edit is all that a stage asks of kube-apiserver's own settings. Making it
// twice is the same as once.
type Edit struct {
	// Unit says that the file is a systemd unit, and not a pod.
	Unit bool `json:"unit,omitempty"`
	// Kubeadm says that kubeadm writes the manifest. The ConfigMap kubeadm-config
	// then needs ClusterConfiguration, or the next upgrade undoes the edit.
	Kubeadm bool `json:"kubeadm,omitempty"`
	// Config is the value of --encryption-provider-config. If it is empty, there must be no such flag.
	Config string `json:"config,omitempty"`
	// NewFlag says that the plan adds that flag.
	NewFlag bool `json:"newFlag,omitempty"`
	// Mounts are host folders to show at the same path.
	Mounts []Mount `json:"mounts,omitempty"`
	// Kept is what the manifest has today, and kubeadm-config must have too.
	Kept *Kept `json:"kept,omitempty"`
	// DropKMSv1Gate removes KMSv1=true from the feature gates.
	DropKMSv1Gate bool `json:"dropKMSv1Gate,omitempty"`
	// Exclude names the health checks that must not restart kube-apiserver. They
	// are left out of a probe of /healthz, and with ExcludeFromLivez of /livez too.
	Exclude          []string `json:"exclude,omitempty"`
	ExcludeFromLivez bool     `json:"excludeFromLivez,omitempty"`
	// Revision is the pod's RevisionAnnotation, if it is not empty.
	Revision string `json:"revision,omitempty"`
}

// Mount is a read-only mount of a folder that the kubelet makes if it is missing.
type Mount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

const (
	configFlag = "encryption-provider-config"
	gatesFlag  = "feature-gates"
	folderType = "DirectoryOrCreate"
)

var (
	// kube-apiserver reads an underscore in a flag's name as a dash.
	configArgument = regexp.MustCompile(`--(?:experimental[-_])?encryption[-_]provider[-_]config["']?[=\s]+["']?([^\s"']+)`)
	gatesArgument  = regexp.MustCompile(`--feature[-_]gates=[\w=,:]+`)
	kmsV1Gate      = regexp.MustCompile(`^\s*(kube:)?KMSv1\s*=\s*(?i:true|t|1)\s*$`)
)

// lacksFlag reports whether a command line still needs Config.
func (e Edit) lacksFlag(commandLine string) (bool, error) {
	matches := configArgument.FindAllStringSubmatch(commandLine, -1)
	if len(matches) == 0 {
		return e.Config != "", nil
	}
	if given := matches[len(matches)-1][1]; given != e.Config {
		return false, fmt.Errorf("kube-apiserver has --%s=%s, which the plan did not start from; generate again from this node's files", configFlag, given)
	}
	return false, nil
}

// gates returns a list of feature gates as the edit leaves it.
func (e Edit) gates(list string) string {
	if !e.DropKMSv1Gate {
		return list
	}
	return strings.Join(slices.DeleteFunc(strings.Split(list, ","), kmsV1Gate.MatchString), ",")
}

// withGates edits each --feature-gates in a text. kube-apiserver accepts an empty list.
func (e Edit) withGates(text string) string {
	return gatesArgument.ReplaceAllStringFunc(text, func(argument string) string {
		flag, list, _ := strings.Cut(argument, "=")
		return flag + "=" + e.gates(list)
	})
}

func (e Edit) pod(current []byte) (string, error) {
	docs, err := yamlfile.Parse("the manifest", current)
	if err != nil {
		return "", err
	}
	if len(docs) != 1 {
		return "", errors.New("it is not one pod")
	}
	pod := docs[0].Draft()
	containers := pod.At("spec").Items("containers")
	i := slices.IndexFunc(containers, func(c yamlfile.Draft) bool { return strings.HasSuffix(c.Read().Get("name").Text(), "apiserver") })
	if len(containers) != 1 && i < 0 {
		return "", errors.New("it has no container called kube-apiserver")
	}
	container := containers[max(i, 0)]
	if err := e.arguments(container); err != nil {
		return "", err
	}
	for _, mount := range e.Mounts {
		if !container.Read().Get("volumeMounts").Find("mountPath", mount.Path).Exists() {
			mount.addTo(pod, container)
		}
	}
	for _, probe := range []string{"livenessProbe", "startupProbe"} {
		given := container.Read().Get(probe, "httpGet", "path").Text()
		if endpoint, _, _ := strings.Cut(given, "?"); endpoint == "/healthz" || endpoint == "/livez" && e.ExcludeFromLivez {
			container.At(probe, "httpGet").Set("path", yamlfile.Text(Excluding(given, e.Exclude)))
		}
	}
	if e.Revision != "" {
		pod.At("metadata", "annotations").Set(RevisionAnnotation, yamlfile.Text(e.Revision))
	}
	return yamlfile.Marshal(pod)
}

func (e Edit) arguments(container yamlfile.Draft) error {
	var words []string
	last := "args"
	for _, field := range []string{"command", "args"} {
		for _, word := range container.Items(field) {
			text := word.Read().Text()
			if edited := e.withGates(text); edited != text {
				word.Replace(yamlfile.Text(edited))
			}
			words, last = append(words, text), field
		}
		if e.DropKMSv1Gate {
			container.DeleteItems(field, func(word yamlfile.Node) bool { return strings.ReplaceAll(word.Text(), "_", "-") == "--"+gatesFlag+"=" })
		}
	}
	lacks, err := e.lacksFlag(strings.Join(words, " "))
	if lacks && len(words) > 0 && slices.Contains([]string{"sh", "bash", "ash", "dash"}, path.Base(words[0])) {
		return errors.New("a shell starts kube-apiserver, so no flag can be added; give it an EncryptionConfiguration of identity alone by hand, and generate again")
	}
	if lacks {
		container.Append(last, yamlfile.Text("--"+configFlag+"="+e.Config))
	}
	return err
}

// FreeName returns name, with a number if a list of volumes already has it.
func FreeName(name string, volumes yamlfile.Node) string {
	free := name
	for n := 2; volumes.Find("name", free).Exists(); n++ {
		free = fmt.Sprintf("%s-%d", name, n)
	}
	return free
}

func (m Mount) addTo(pod, container yamlfile.Draft) {
	name := FreeName(m.Name, pod.Read().Get("spec", "volumes"))
	container.Append("volumeMounts", yamlfile.Map("name", name, "mountPath", m.Path).Set("readOnly", yamlfile.True()))
	pod.At("spec").Append("volumes", yamlfile.Map("name", name).Set("hostPath", yamlfile.Map("path", m.Path, "type", folderType)))
}

// Excluding returns a probe's path, with the checks left out.
func Excluding(probe string, checks []string) string {
	for _, check := range checks {
		_, query, hasQuery := strings.Cut(probe, "?")
		switch given, _ := url.ParseQuery(query); {
		case slices.Contains(given["exclude"], check):
		case hasQuery:
			probe += "&exclude=" + check
		default:
			probe += "?exclude=" + check
		}
	}
	return probe
}

// execStart matches that setting with the lines that continue it, between which comments may stand.
var execStart = regexp.MustCompile(`(?m)^[ \t]*ExecStart[ \t]*=(?:.*\\[ \t]*\n(?:[ \t]*[#;].*\n)*)*.*`)

// ExecStart splits a unit around its last ExecStart setting.
func ExecStart(unit string) (before, setting, after string, err error) {
	found := execStart.FindAllStringIndex(unit, -1)
	if len(found) == 0 {
		return "", "", "", errors.New("it has no ExecStart")
	}
	at := found[len(found)-1]
	return unit[:at[0]], unit[at[0]:at[1]], unit[at[1]:], nil
}

var commentLine = regexp.MustCompile(`(?m)^[ \t]*[#;].*`)

func (e Edit) unit(current []byte) (string, error) {
	before, setting, after, err := ExecStart(plain(current))
	if err != nil {
		return "", err
	}
	lacks, err := e.lacksFlag(commentLine.ReplaceAllString(setting, ""))
	if lacks {
		// A last backslash before an empty line ends the setting too.
		command := strings.TrimRight(setting, "\\ \t\n")
		setting = command + " \\\n  --" + configFlag + "=" + e.Config + strings.Repeat("\n", strings.Count(setting[len(command):], "\n"))
	}
	return before + e.withGates(setting) + after, err
}
