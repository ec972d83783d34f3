package plan

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// Kept is what kube-apiserver's manifest has for encryption beside the flag.
// Someone may have put it there by hand, and kubeadm would not write it again.
type Kept struct {
	Volumes   []Volume `json:"volumes,omitempty"`
	KMSv1Gate bool     `json:"kmsV1Gate,omitempty"`
}

// Volume is one of kubeadm's extraVolumes.
type Volume struct {
	Name      string `json:"name"`
	HostPath  string `json:"hostPath"`
	MountPath string `json:"mountPath"`
	Type      string `json:"type,omitempty"`
}

// kubeadmMounts are those that kubeadm makes by itself, beside that of its certificates.
var kubeadmMounts = []string{
	"/etc/ssl/certs", "/etc/pki", "/etc/pki/ca-trust", "/etc/pki/tls/certs",
	"/etc/ca-certificates", "/usr/share/ca-certificates", "/usr/local/share/ca-certificates",
}

// ClusterConfiguration returns the text of kubeadm's ClusterConfiguration with
// the edit made. Same shows whether anything changed.
func (e Edit) ClusterConfiguration(current []byte) (string, error) {
	docs, err := yamlfile.Parse("the ClusterConfiguration", current)
	if err != nil {
		return "", err
	}
	if len(docs) != 1 || docs[0].Get("kind").Text() != "ClusterConfiguration" {
		return "", errors.New("it is not one ClusterConfiguration")
	}
	cluster := docs[0].Draft()
	e.Configure(cluster, docs[0].Get("apiVersion").Text())
	return yamlfile.Marshal(cluster)
}

// Configure makes the edit in a ClusterConfiguration, of kubeadm or within a
// KubeadmControlPlane. The schema is the apiVersion of that document.
func (e Edit) Configure(cluster yamlfile.Draft, schema string) {
	args := extraArgs{cluster, releases.ExtraArgsIsList(schema)}
	if e.NewFlag || e.Kept != nil {
		args.set(configFlag, e.Config)
	}
	gates := args.get(gatesFlag)
	if e.Kept != nil && e.Kept.KMSv1Gate && !slices.ContainsFunc(strings.Split(gates, ","), kmsV1Gate.MatchString) {
		gates = strings.TrimPrefix(gates+",KMSv1=true", ",")
	}
	args.set(gatesFlag, e.gates(gates))

	var volumes []Volume
	if e.Kept != nil {
		volumes = slices.Clone(e.Kept.Volumes)
	}
	for _, m := range e.Mounts {
		volumes = append(volumes, Volume{m.Name, m.Path, m.Path, folderType})
	}
	certificates := path.Clean(cmp.Or(cluster.Read().Get("certificatesDir").Text(), "/etc/kubernetes/pki"))
	for _, v := range volumes {
		if v.MountPath != certificates && !slices.Contains(kubeadmMounts, v.MountPath) {
			v.addTo(cluster)
		}
	}
}

func (v Volume) addTo(cluster yamlfile.Draft) {
	held := cluster.Read().Get("apiServer", "extraVolumes")
	if slices.ContainsFunc(held.Items(), func(other yamlfile.Node) bool { return path.Clean(other.Get("mountPath").Text()) == v.MountPath }) {
		return
	}
	volume := yamlfile.Map("name", FreeName(v.Name, held), "hostPath", v.HostPath, "mountPath", v.MountPath)
	if v.Type != "" {
		volume.Set("pathType", yamlfile.Text(v.Type))
	}
	cluster.At("apiServer").Append("extraVolumes", volume.Set("readOnly", yamlfile.True()))
}

// extraArgs are kube-apiserver's flags in a ClusterConfiguration: a map, or a list of names and values.
type extraArgs struct {
	cluster yamlfile.Draft
	isList  bool
}

// spelling returns a flag's name as the document has it, which may be with underscores.
func (a extraArgs) spelling(flag string) string {
	held, other := a.cluster.Read().Get("apiServer", "extraArgs"), strings.ReplaceAll(flag, "-", "_")
	if held.Has(other) || held.Find("name", other).Exists() {
		return other
	}
	return flag
}

// get returns a flag's value. Those of a flag that is repeated are joined with commas.
func (a extraArgs) get(flag string) string {
	held, name := a.cluster.Read().Get("apiServer", "extraArgs"), a.spelling(flag)
	values := []string{held.Get(name).Text()}
	for _, arg := range held.Items() {
		if arg.Get("name").Text() == name {
			values = append(values, arg.Get("value").Text())
		}
	}
	return strings.Trim(strings.Join(values, ","), ",")
}

// set removes the flag if the value is empty.
func (a extraArgs) set(flag, value string) {
	if a.get(flag) == value {
		return
	}
	server, name := a.cluster.At("apiServer"), a.spelling(flag)
	server.DeleteItems("extraArgs", func(arg yamlfile.Node) bool { return arg.Get("name").Text() == name })
	switch {
	case a.isList && value != "":
		server.Append("extraArgs", yamlfile.Map("name", name, "value", value))
	case a.isList:
	case value != "":
		server.At("extraArgs").Set(name, yamlfile.Text(value))
	default:
		server.At("extraArgs").Delete(name)
	}
}
