// Package check finds the mistakes in the files that install a KMS plugin.
package check

import (
	"fmt"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// checker judges one node.
type checker struct {
	*deployment.Node
	*finding.Report
	kops releases.Version // if the user gave it
	// plugins leaves out those that the kubelet passes over.
	plugins []*deployment.Plugin
	// listeners remembers each pod's ports for the next node that has it.
	listeners map[*deployment.Pod][]listener
}

// Run adds what is wrong with the deployments to the report.
func Run(loaded deployment.Result, options deployment.Options, report *finding.Report) {
	// Many nodes may share a file. What depends on the file alone is judged once.
	judged, listeners := map[*deployment.Plugin]bool{}, map[*deployment.Pod][]listener{}
	for _, node := range loaded.Nodes {
		c := &checker{Node: node, Report: report, kops: options.Kops, listeners: listeners}
		for _, plugin := range node.Plugins {
			if !plugin.Source.Ignored() {
				c.plugins = append(c.plugins, plugin)
			}
		}
		for _, plugin := range c.plugins {
			if !judged[plugin] {
				judged[plugin] = true
				c.flags(plugin)
				c.aliasFailover(plugin)
				c.pod(plugin)
				c.probes(plugin)
				c.socketCreation(plugin)
			}
			c.references(plugin)
			c.admission(plugin)
			c.socketAccess(plugin)
			c.environment(plugin)
		}
		c.noteMissingInputs()
		c.encryption()
		c.sockets()
		c.ports()
		c.placement()
		c.etcdFailover()
		c.liveness()
		switch node.Installer {
		case deployment.Kops:
			c.kopsCluster()
		case deployment.Kubeadm, deployment.ClusterAPI:
			c.kubeadm()
		case deployment.Direct:
			if node.APIServer != nil && node.APIServer.Pod != nil {
				c.podFields(node.APIServer.Pod)
			}
		}
	}
	strayCopies(loaded.Pods, report)
	report.Sort()
}

// noteMissingInputs says what could not be checked for want of a file or a version.
func (c *checker) noteMissingInputs() {
	if c.APIServer == nil {
		c.Notef("%s: not checked: kube-apiserver's mounts, flags and user; add its manifest, or the kops, kubeadm or Cluster API file", c.File())
	}
	if len(c.plugins) == 0 {
		c.Notef("%s: not checked: the plugin, whose manifest or unit is not among the files", c.File())
	}
	if len(c.Configs) == 0 {
		c.Notef("%s: not checked: the providers, since the EncryptionConfiguration is not among the files", c.File())
	}
	if c.Kubernetes.IsZero() {
		c.Notef("%s: not checked: all that depends on the Kubernetes version; give --kubernetes-version", c.File())
	}
}

// from and before are both false while the version is unknown.
func (c *checker) from(release releases.Version) bool { return c.Kubernetes.AtLeast(release) }

func (c *checker) before(release releases.Version) bool {
	return !c.Kubernetes.IsZero() && c.Kubernetes.Before(release)
}

// apiServerFullyKnown reports whether nothing is known to add to kube-apiserver's flags and mounts.
func (c *checker) apiServerFullyKnown() bool {
	return !c.Patched && (c.APIServer == nil || c.APIServer.AllKnown())
}

// ifMissing is the severity of a flag or a mount that kube-apiserver lacks.
func (c *checker) ifMissing() (finding.Severity, string) {
	if !c.apiServerFullyKnown() {
		return finding.Warning, ", unless a patch or a variable adds it"
	}
	return finding.Error, ""
}

// Incomplete returns an error if some file could not be read, so that there is no verdict.
func Incomplete(loaded deployment.Result) error {
	if len(loaded.Unread) == 0 {
		return nil
	}
	return fmt.Errorf("%s could not be read, so the check is incomplete: %s",
		terminal.Plural(len(loaded.Unread), "file"), terminal.Printable(loaded.Unread[0].Error()))
}
