package check

import (
	"reflect"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

func (c *checker) kubeadm() {
	c.kubeadmFields()
	c.extraVolumes()
	if !c.before(releases.JoinAllowsManifests) {
		return
	}
	if c.Installer == deployment.ClusterAPI {
		c.clusterAPIJoin()
	} else if slices.ContainsFunc(c.plugins, func(p *deployment.Plugin) bool { return p.Pod != nil }) {
		c.kubeadmJoin()
	}
}

// The parts of kubeadm's schemas that the plugin depends on.
type (
	hostPathMount struct {
		Name      string `json:"name"`
		HostPath  string `json:"hostPath"`
		MountPath string `json:"mountPath"`
		ReadOnly  bool   `json:"readOnly"`
		PathType  string `json:"pathType"`
	}
	extraArg struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	}
)

func (c *checker) kubeadmFields() {
	cluster := c.ClusterConfiguration()
	server := cluster.Get("apiServer")
	flaws := cluster.Misspelt("the ClusterConfiguration", "apiServer", "kubernetesVersion", "featureGates", "etcd")
	flaws = append(flaws, server.Unknown("apiServer", "extraArgs", "extraVolumes", "extraEnvs", "certSANs", "timeoutForControlPlane")...)
	flaws = append(flaws, server.Get("extraVolumes").Flaws(reflect.TypeFor[[]hostPathMount](), "apiServer.extraVolumes")...)
	for _, field := range []string{"extraArgs", "extraVolumes"} {
		if cluster.Has(field) {
			flaws = append(flaws, yamlfile.Flaw{Pos: cluster.Get(field).Pos(), Cause: field + " is not inside apiServer", Fix: "indent it below apiServer"})
		}
	}

	args := server.Get("extraArgs")
	switch list := releases.ExtraArgsIsList(c.APIVersion()); {
	case c.SchemaUnknown:
	case list && args.IsMap():
		flaws = append(flaws, yamlfile.Flaw{Pos: args.Pos(), Cause: "in " + c.APIVersion() + " extraArgs is a list", Fix: "write each as - {name: FLAG, value: VALUE}", WrongType: true})
	case !list && args.IsList():
		flaws = append(flaws, yamlfile.Flaw{Pos: args.Pos(), Cause: "in " + c.APIVersion() + " extraArgs is a map", Fix: "write each as FLAG: VALUE", WrongType: true})
	case list:
		flaws = append(flaws, args.Flaws(reflect.TypeFor[[]extraArg](), "apiServer.extraArgs")...)
	}

	config := c.Spec.Get("kubeadmConfigSpec")
	joins := []yamlfile.Node{config.Get("joinConfiguration")}
	for _, join := range c.ObjectsOf("JoinConfiguration") {
		joins = append(joins, join.Node)
	}
	for _, join := range joins {
		flaws = append(flaws, join.Misspelt("the JoinConfiguration", "nodeRegistration", "controlPlane")...)
		flaws = append(flaws, join.Get("nodeRegistration").Misspelt("nodeRegistration", "ignorePreflightErrors")...)
	}
	if c.Installer == deployment.ClusterAPI {
		flaws = append(flaws, c.Spec.Misspelt("spec", "kubeadmConfigSpec", "version")...)
		flaws = append(flaws, config.Misspelt("kubeadmConfigSpec", "clusterConfiguration", "joinConfiguration", "files", "useExperimentalRetryJoin")...)
	}
	for _, file := range c.Files {
		flaws = append(flaws, file.Entry.Unknown("the file", "path", "owner", "permissions", "encoding", "append", "content", "contentFrom", "contentFormat")...)
		flaws = append(flaws, file.Entry.Get("permissions").Flaws(reflect.TypeFor[string](), "permissions")...)
	}
	c.AddFlaws(flaws, finding.Warning, "it may be dropped without a word")
}

func (c *checker) extraVolumes() {
	seen := map[string]bool{}
	for _, volume := range c.ClusterConfiguration().Get("apiServer", "extraVolumes").Items() {
		name := volume.Get("name").Text()
		if seen[name] {
			c.Add(finding.SocketNotMounted, finding.Warning, volume.Pos(), "two extraVolumes are named "+name+", and kubeadm keeps only the second", "give each a name of its own")
		}
		seen[name] = true
	}
}

const (
	pluginManifest = "the plugin's manifest"
	ignoreIt       = "nodeRegistration.ignorePreflightErrors: [" + releases.JoinPreflightCheck + "]"
)

func joinFailsWith(file string) string {
	return "up to Kubernetes 1.22 'kubeadm join' fails with " + releases.JoinPreflightCheck +
		" when " + file + " is in place, so the first control-plane node works and the second never joins"
}

func ignoresManifests(join yamlfile.Node) bool {
	return slices.ContainsFunc(join.Get("nodeRegistration", "ignorePreflightErrors").Texts(), func(name string) bool {
		return strings.EqualFold(strings.TrimSpace(name), releases.JoinPreflightCheck) || strings.EqualFold(name, "all")
	})
}

func (c *checker) clusterAPIJoin() {
	config := c.Spec.Get("kubeadmConfigSpec")
	i := slices.IndexFunc(c.Files, func(f deployment.EmbeddedFile) bool { return strings.HasPrefix(f.Path, releases.ManifestsDir+"/") })
	if i < 0 || config.Get("useExperimentalRetryJoin").True() {
		return
	}
	// Any file there fails the check, but only the plugin's is called that.
	file, joinFails := &c.Files[i], joinFailsWith(c.Files[i].Path)
	for _, p := range c.plugins {
		if p.Source.File != nil && p.Source.Static {
			file, joinFails = p.Source.File, joinFailsWith(pluginManifest)
		}
	}
	join, at := config.Get("joinConfiguration"), file.Entry.Get("path").Pos()
	switch {
	case strings.HasSuffix(c.APIVersion(), "/v1alpha3"):
		c.Add(finding.KubeadmJoinPreflight, finding.Error, at, joinFails,
			"set kubeadmConfigSpec.useExperimentalRetryJoin: true, since Cluster API v0.3 drops ignorePreflightErrors; from v0.4.1 set joinConfiguration."+ignoreIt)
	case !ignoresManifests(join):
		c.Add(finding.KubeadmJoinPreflight, finding.Error, at, joinFails, "set kubeadmConfigSpec.joinConfiguration."+ignoreIt)
	}
}

func (c *checker) kubeadmJoin() {
	const fix = "set " + ignoreIt + " in the JoinConfiguration, or join with --ignore-preflight-errors=" + releases.JoinPreflightCheck
	joins, joinFails := c.ObjectsOf("JoinConfiguration"), joinFailsWith(pluginManifest)
	forControlPlane := slices.ContainsFunc(joins, func(o deployment.Object) bool { return o.Has("controlPlane") })
	for _, join := range joins {
		// One without controlPlane is a worker's, or a fragment.
		if !ignoresManifests(join.Node) && join.Has("controlPlane") == forControlPlane {
			c.Add(finding.KubeadmJoinPreflight, finding.ErrorIf(forControlPlane), join.Get("nodeRegistration", "ignorePreflightErrors").Pos(), joinFails, fix)
		}
	}
	switch endpoint := c.Spec.Get("controlPlaneEndpoint"); {
	case len(joins) > 0:
	case endpoint.Text() != "":
		c.Add(finding.KubeadmJoinPreflight, finding.Warning, endpoint.Pos(), joinFails, fix)
	default:
		c.Notef("%s: not checked: the JoinConfiguration, which is not among the files; a second control-plane node needs %s", c.File(), ignoreIt)
	}
}
