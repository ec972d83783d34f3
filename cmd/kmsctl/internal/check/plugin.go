package check

import (
	"fmt"
	"path"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
)

// flags reports what the daemon's own parser says.
func (c *checker) flags(p *deployment.Plugin) {
	for _, problem := range p.Problems {
		c.flagProblem(p, problem, finding.Error)
	}
	for _, problem := range p.Config.Warnings {
		c.flagProblem(p, problem, finding.Warning)
	}
	for _, word := range p.Argv {
		if !deployment.Known(word.Text) {
			c.Notef("%s: not checked: an argument of the plugin that is only filled in on the node", word.Pos)
		}
	}
	if p.Config.Help || p.Config.Version {
		c.Add(finding.PluginFlags, finding.Error, p.Pos, "with --help or --version the plugin prints and exits", "remove that flag")
	}
	for _, flag := range fileFlags(p) {
		if _, _, mounted := p.Mounts.Resolve(flag.Text); !mounted {
			c.Add(finding.PluginFlags, finding.Warning, flag.Pos,
				flag.Text+" is not mounted into the plugin, which does not start without it", "mount it from the host, read-only")
		}
	}
	switch {
	case p.Pod == nil || p.Wrapper == "":
	case path.Base(p.Wrapper) == "go-runner":
		c.Add(finding.PluginFlags, finding.Warning, p.Pos,
			"the command starts with "+p.Wrapper+", which only the image of kubernetes-sigs/aws-encryption-provider has",
			"make /aws-encryption-provider the first word of the command, and remove the wrapper's own flags")
	default:
		c.Notef("%s: the plugin is started through %s, which this project's image does not hold", p.Pos, p.Wrapper)
	}
}

// fileFlags returns the files that the plugin's flags name by their whole path.
func fileFlags(p *deployment.Plugin) []deployment.Word {
	var files []deployment.Word
	for _, name := range []string{"recovery-recipients-file", "kek-file"} {
		if flag, _ := p.Flag(name); path.IsAbs(flag.Text) && p.Knows(name) {
			files = append(files, flag)
		}
	}
	return files
}

func (c *checker) flagProblem(p *deployment.Plugin, problem config.Problem, severity finding.Severity) {
	name, isFlag := strings.CutPrefix(problem.Flag, "--")
	if !isFlag {
		// The text of a stray argument may be a credential, so give its line alone.
		for _, word := range p.Argv {
			if deployment.Known(word.Text) && !strings.HasPrefix(word.Text, "-") && strings.Contains(word.Text, problem.Value) {
				c.Add(finding.PluginFlags, severity, word.Pos, "the plugin has an argument that is no flag, and does not start", problem.Fix)
				return
			}
		}
		return
	}
	_, given := p.Flag(name)
	if p.FilledLater(name) || p.Open && (!given || name == "listen") || name == "listen" && p.FilledLater("key") {
		return
	}
	c.Add(finding.PluginFlags, severity, p.FlagPos(name, problem.Value), problem.Flag+": "+problem.Cause, problem.Fix)
}

// pod judges the plugin's manifest as the kubelet would run it.
func (c *checker) pod(p *deployment.Plugin) {
	if p.Pod == nil {
		return
	}
	c.podFields(p.Pod)
	switch {
	case !p.Pod.Bare() && (c.APIServer == nil || c.APIServer.Pod != p.Pod):
		c.Add(finding.StrayManifest, finding.ErrorIf(p.Source.Static && p.Source.OnNode()), p.Pod.Get("kind").Pos(),
			"the plugin is a "+p.Pod.Kind()+", which cannot start before the API server that waits for it",
			"make it a Pod in "+releases.ManifestsDir+", as 'kmsctl generate pod' does")
	case p.Pod.Bare() && !p.Pod.HostNetwork():
		c.Add(finding.HostNetwork, finding.Error, p.Pod.Spec.Get("hostNetwork").Pos(),
			p.Name()+" is not on the host network, so it waits for the CNI, which waits for the API server, which waits for it",
			"set spec.hostNetwork: true")
	}
}

func (c *checker) podFields(pod *deployment.Pod) {
	if !pod.Bare() {
		return
	}
	c.AddFlaws(pod.Flaws(reflect.TypeFor[corev1.Pod](), ""), finding.Warning, "the kubelet says nothing and goes without")
	if pod.Kind() != "Pod" || pod.Get("apiVersion").Text() != "v1" {
		c.Add(finding.UnknownField, finding.Error, pod.Get("apiVersion").Pos(), "the kubelet does not take this for a pod", "write apiVersion: v1 and kind: Pod")
	}
	for _, container := range pod.Containers() {
		for _, mount := range container.Get("volumeMounts").Items() {
			if name := mount.Get("name").Text(); !pod.Spec.Get("volumes").Find("name", name).Exists() {
				c.Add(finding.SocketNotMounted, finding.Error, mount.Pos(),
					fmt.Sprintf("the mount %q names no volume, so the kubelet refuses pod %s", name, pod.ID()),
					fmt.Sprintf("add to spec.volumes: {name: %s, hostPath: {path: %s, type: DirectoryOrCreate}}", name, mount.Get("mountPath").Text()))
			}
		}
	}
}

// references finds the API objects that a static pod names.
func (c *checker) references(p *deployment.Plugin) {
	if p.Pod == nil || !p.Pod.Bare() {
		return
	}
	report := func(n yamlfile.Node, what, fix string) {
		if n.Exists() && (n.Text() != "" || n.IsMap() || len(n.Items()) > 0) {
			c.Add(finding.StaticPodReference, finding.ErrorIf(c.from(releases.StaticPodReferencesRefused)), n.Pos(),
				fmt.Sprintf("the static pod names %s; from Kubernetes %s the kubelet refuses such a pod, and before that it needs the API server that waits for it",
					what, releases.StaticPodReferencesRefused.Short()), fix)
		}
	}
	const useHostPath = "put the data in a file on the node, and mount that with a hostPath volume"
	spec := p.Pod.Spec
	report(spec.Get("serviceAccountName").Or(spec.Get("serviceAccount")), "a service account", "remove it; the plugin does not call the API server")
	report(spec.Get("imagePullSecrets"), "an image pull secret", "remove it, and give the registry's credentials to the kubelet or the container runtime")
	report(spec.Get("resourceClaims"), "a resource claim", "remove it")
	for _, container := range p.Pod.Containers() {
		for _, variable := range container.Get("env").Items() {
			report(variable.Get("valueFrom", "secretKeyRef"), "a Secret", useHostPath)
			report(variable.Get("valueFrom", "configMapKeyRef"), "a ConfigMap", "write the value in the manifest")
		}
		for _, from := range container.Get("envFrom").Items() {
			report(from.Get("secretRef"), "a Secret", useHostPath)
			report(from.Get("configMapRef"), "a ConfigMap", "write the values in the manifest")
		}
	}
	for _, volume := range spec.Get("volumes").Items() {
		for _, source := range append(volume.Get("projected", "sources").Items(), volume) {
			for _, field := range source.Fields() {
				if what, named := volumeReferences[field.Name]; named {
					report(field.Value, what, useHostPath)
				}
			}
		}
	}
}

var volumeReferences = map[string]string{
	"secret": "a Secret", "configMap": "a ConfigMap", "persistentVolumeClaim": "a claim", "ephemeral": "a claim",
	"serviceAccountToken": "a service account's token", "clusterTrustBundle": "a trust bundle",
	"podCertificate": "a pod certificate", "csi": "a CSI driver",
}
