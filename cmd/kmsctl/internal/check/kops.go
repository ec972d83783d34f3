package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
)

func (c *checker) kopsCluster() {
	switch {
	case !c.kops.IsZero() && !c.Kubernetes.IsZero() && c.kops.Before(releases.Release(c.Kubernetes.Minor)):
		c.Notef("%s: kops %s cannot run Kubernetes %s; check --kops-version", c.File(), c.kops.Short(), c.Kubernetes.Short())
	case c.kops.IsZero() && !c.from(releases.KopsControlPlaneRole):
		c.Notef("%s: not checked: which kops release runs this cluster, so what depends on it is a warning; give --kops-version", c.File())
	}
	c.kopsFields()
	c.kopsEtcdMembers()

	assets := map[string][]deployment.EmbeddedFile{} // the entries for each path that we need
	var paths []string
	need := func(file string) {
		if assets[file] == nil {
			paths = append(paths, file)
			assets[file] = slices.DeleteFunc(slices.Clone(c.Files), func(f deployment.EmbeddedFile) bool { return f.Path != file })
		}
	}
	for _, p := range c.plugins {
		if p.Source.File != nil {
			need(p.Source.Path)
		}
		for _, flag := range fileFlags(p) {
			if place, _, mounted := p.Mounts.Resolve(flag.Text); mounted {
				need(place.Path)
			}
		}
	}
	for _, config := range c.Configs {
		if config.Source.File != nil {
			need(config.Source.Path)
		}
	}
	for _, file := range paths {
		if len(assets[file]) > 0 {
			c.kopsDelivery(assets[file])
		}
	}
}

func (c *checker) kopsFields() {
	const consequence = "kops refuses it or drops it"
	flaws := c.Spec.Misspelt("spec", "fileAssets", "encryptionConfig", "additionalPolicies", "kubeAPIServer", "kubernetesVersion", "etcdClusters")
	server := c.Spec.Get("kubeAPIServer")
	flaws = append(flaws, server.Misspelt("spec.kubeAPIServer", "encryptionProviderConfig", "featureGates")...)
	for _, file := range c.Files {
		flaws = append(flaws, file.Entry.Unknown("the file asset", "name", "path", "roles", "content", "isBase64", "mode")...)
	}
	c.AddFlaws(flaws, finding.Warning, consequence)
	for _, field := range []string{"extraVolumes", "volumes", "volumeMounts", "extraArgs"} {
		if server.Has(field) {
			c.Add(finding.UnknownField, finding.Warning, server.Get(field).Pos(), "spec.kubeAPIServer has no field "+field+"; "+consequence,
				"remove it, and keep the socket at "+releases.KopsSocket)
		}
	}
}

func (c *checker) kopsEtcdMembers() {
	for _, cluster := range c.Spec.Get("etcdClusters").Items() {
		holder := map[string]string{}
		for _, member := range cluster.Get("etcdMembers").Items() {
			group, name := member.Get("instanceGroup"), member.Get("name").Text()
			if first, taken := holder[group.Text()]; taken && group.Exists() {
				c.Add(finding.KopsEtcdMembers, finding.Error, group.Pos(),
					fmt.Sprintf("members %q and %q of etcd cluster %q are both in instance group %s", first, name, cluster.Get("name").Text(), group.Text()),
					"give each member a control-plane instance group of its own, with one node")
			} else {
				holder[group.Text()] = name
			}
		}
	}
}

// kopsDelivery judges whether the assets for one path reach every node that runs kube-apiserver.
func (c *checker) kopsDelivery(assets []deployment.EmbeddedFile) {
	// reaches reports whether a node of that role, in that instance group or else any, gets the file.
	reaches := func(role, group string) bool {
		return slices.ContainsFunc(assets, func(f deployment.EmbeddedFile) bool {
			roles := f.Entry.Get("roles")
			return (f.Group == "" || group == "" || f.Group == group) && (len(roles.Items()) == 0 || slices.Contains(roles.Texts(), role))
		})
	}
	first := assets[0]
	at, file := first.Entry.Get("roles").Pos(), first.Path
	const fix = "set roles: [Master, ControlPlane, APIServer], which is right for every kops release"
	if roles := first.Entry.Get("roles"); roles.Exists() && !roles.IsList() {
		c.Add(finding.KopsRole, finding.Error, at, "the roles of "+file+" are not a list", fix)
		return
	}

	renamed := releases.KopsControlPlaneRole
	surelyNew := c.kops.AtLeast(renamed) || c.kops.IsZero() && c.from(renamed)
	surelyOld := !c.kops.IsZero() && c.kops.Before(renamed)
	old, current := reaches(releases.KopsRoleMaster, ""), reaches(releases.KopsRoleControlPlane, "")
	silently := fmt.Sprintf("silently leaves %s, with roles [%s], off the control plane", file, strings.Join(first.Entry.Get("roles").Texts(), ", "))
	switch {
	case !old && !current:
		c.Add(finding.KopsRole, finding.Error, at, "kops "+silently, fix)
	case !current:
		c.Add(finding.KopsRole, finding.ErrorIf(surelyNew), at, "from "+renamed.Short()+" kops "+silently, fix)
	case !old && !surelyNew:
		c.Add(finding.KopsRole, finding.ErrorIf(surelyOld), at, "before "+renamed.Short()+" kops "+silently, fix)
	}
	if first.Group == "" && len(first.Entry.Get("roles").Items()) == 0 {
		c.Notef("%s: %s has no roles, so every worker gets it too", at, file)
	}

	for _, group := range c.ObjectsOf("InstanceGroup") {
		var reached bool
		switch role := group.Get("spec", "role").Text(); role {
		case releases.KopsRoleAPIServer:
			reached = reaches(role, group.Name())
		case releases.KopsRoleMaster, releases.KopsRoleControlPlane:
			reached = !old && !current || reaches(releases.KopsRoleMaster, group.Name()) || reaches(releases.KopsRoleControlPlane, group.Name())
		default:
			continue
		}
		if !reached {
			c.Add(finding.KopsRole, finding.Error, at, "instance group "+group.Name()+" runs kube-apiserver, but does not get "+file,
				"put the asset in the Cluster's spec.fileAssets, and "+fix)
		}
	}
}
