package deployment

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
)

var (
	schemaVersion = regexp.MustCompile(`^v1(alpha\d|beta\d)?$`)
	kubeadmKinds  = []string{"ClusterConfiguration", "MasterConfiguration", "InitConfiguration", "JoinConfiguration"}
)

// installerKind returns the group and kind that an installer's document must
// have to go by its fields, and nothing for any other document.
func installerKind(o Object) (group, kind string) {
	spec, server := o.Get("spec"), o.Get("apiServer")
	ofKubeadm := o.group() == releases.KubeadmGroup
	_, encrypts := kubeadmAPIServer(o.Node).ConfigFlag()
	switch {
	case spec.Has("kubeadmConfigSpec"):
		return releases.ControlPlaneGroup, "KubeadmControlPlane"
	case spec.Get("template", "spec").Has("kubeadmConfigSpec"):
		return releases.ControlPlaneGroup, "KubeadmControlPlaneTemplate"
	case spec.Get("fileAssets").IsList() && (spec.Has("role") || o.Kind() == "InstanceGroup"):
		return kopsGroup, "InstanceGroup"
	case spec.Get("fileAssets").IsList(), spec.Get("etcdClusters").IsList(), spec.Get("encryptionConfig").True():
		return kopsGroup, "Cluster"
	case slices.Contains(kubeadmKinds, o.Kind()):
		return releases.KubeadmGroup, o.Kind()
	case encrypts, ofKubeadm && server.IsMap():
		return releases.KubeadmGroup, "ClusterConfiguration"
	case ofKubeadm && o.Has("discovery"):
		return releases.KubeadmGroup, "JoinConfiguration"
	case ofKubeadm && o.Has("localAPIEndpoint"):
		return releases.KubeadmGroup, "InitConfiguration"
	}
	return "", ""
}

// identify returns a document's group and kind. Where an installer would not
// know its own document, it says so and returns what was meant.
func (l *loader) identify(o Object) (group, kind string, corrected bool) {
	group, kind = installerKind(o)
	version := o.Get("apiVersion")
	if kind == "" || o.Source.File != nil || o.group() == group && o.Kind() == kind && schemaVersion.MatchString(path.Base(version.Text())) {
		return o.group(), kindOf(o), false
	}
	at, fix := version, "write apiVersion: "+group+"/ and the version that your installer reads, such as "+exampleVersions[group]
	if o.Kind() != kind {
		at, fix = o.Get("kind"), "write kind: "+kind+", with an apiVersion of "+group
	}
	l.report.Add(finding.UnknownField, finding.Error, at.Pos(),
		"this has the fields of a "+strings.TrimSuffix(group, ".k8s.io")+" "+kind+", but its apiVersion or kind is missing or misspelt, so it is refused or passed over", fix)
	return group, kind, true
}

var exampleVersions = map[string]string{kopsGroup: "v1alpha2", releases.KubeadmGroup: "v1beta4", releases.ControlPlaneGroup: "v1beta2"}
