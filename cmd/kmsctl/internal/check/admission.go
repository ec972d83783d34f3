package check

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/deployment"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

const invisible = ", so the plugin runs but has no mirror pod"

// admission finds why the API server would refuse the plugin's mirror pod.
// The plugin runs all the same, so each reason is a warning.
func (c *checker) admission(p *deployment.Plugin) {
	if p.Pod == nil || !p.Pod.Bare() {
		return
	}
	c.priority(p.Pod)
	c.podSecurity(p.Pod)
	if c.from(releases.PodSecurityPolicyRemoved) {
		return
	}
	policies := c.ObjectsOf("PodSecurityPolicy")
	switch {
	case c.APIServer == nil && len(policies) == 0, c.APIServer != nil && !c.APIServer.Admits("PodSecurityPolicy"):
	case c.Installer == deployment.Kops:
		c.Notef("%s: not checked: the PodSecurityPolicy that kops itself installs for kube-system", c.File())
	default:
		c.podSecurityPolicy(p, policies)
	}
}

func (c *checker) refusedMirror(at yamlfile.Node, cause, fix string) {
	c.Add(finding.MirrorPodAdmission, finding.Warning, at.Pos(), cause+invisible, fix)
}

func (c *checker) priority(pod *deployment.Pod) {
	class, priority := pod.Spec.Get("priorityClassName"), pod.Spec.Get("priority")
	want, builtIn := map[string]int{"": 0, "system-cluster-critical": 2000000000, releases.NodeCriticalClass: releases.NodeCriticalPriority}[class.Text()]
	got, given := priority.Int()
	switch {
	case !builtIn && strings.HasPrefix(class.Text(), "system-"):
		c.refusedMirror(class, "there is no priority class "+class.Text(), "set priorityClassName: "+releases.NodeCriticalClass)
	case builtIn && given && got != want:
		c.refusedMirror(priority, fmt.Sprintf("priority is %d, and priorityClassName stands for %d", got, want),
			fmt.Sprintf("set priority: %d and priorityClassName: %s", releases.NodeCriticalPriority, releases.NodeCriticalClass))
	case want > 0 && pod.Namespace() != "kube-system" && c.before(releases.Release(17)):
		c.refusedMirror(class, "before Kubernetes 1.17 only pods in kube-system may have a system priority class", "set metadata.namespace: kube-system")
	}
}

// podSecurity judges Pod Security Admission, whose two stricter levels forbid hostPath.
func (c *checker) podSecurity(pod *deployment.Pod) {
	const label = "pod-security.kubernetes.io/enforce"
	var level yamlfile.Node
	for _, config := range c.ObjectsOf("AdmissionConfiguration") {
		settings := config.Get("plugins").Find("name", "PodSecurity").Get("configuration")
		if slices.Contains(settings.Get("exemptions", "namespaces").Texts(), pod.Namespace()) {
			return
		}
		level = settings.Get("defaults", "enforce")
	}
	for _, namespace := range c.ObjectsOf("Namespace") {
		if namespace.Name() == pod.Namespace() {
			level = namespace.Get("metadata", "labels", label).Or(level)
		}
	}
	if level.Exists() && level.Text() != "privileged" && !c.before(releases.Release(22)) {
		c.refusedMirror(level, fmt.Sprintf("namespace %s enforces the level %s, which forbids the host's network and paths", pod.Namespace(), level.Text()),
			fmt.Sprintf("kubectl label namespace %s %s=privileged --overwrite", pod.Namespace(), label))
	}
}

func (c *checker) podSecurityPolicy(p *deployment.Plugin, policies []deployment.Object) {
	bindIt := "add {apiGroup: rbac.authorization.k8s.io, kind: Group, name: system:nodes} to the subjects of a binding, in " +
		p.Pod.Namespace() + ", of a role that may use the policy"
	if len(policies) == 0 {
		c.Add(finding.MirrorPodAdmission, finding.Warning, c.APIServer.FlagPos("enable-admission-plugins", "PodSecurityPolicy"),
			"PodSecurityPolicy is on and no policy is among the files; unless system:nodes may use one that allows the plugin's pod, it has no mirror pod",
			"check the cluster's policies and RBAC too, or apply those that 'kmsctl generate' writes on request")
		return
	}
	var usable, fitting *deployment.Object
	var wrongBinding yamlfile.Node
	for _, policy := range policies {
		granted, binding := c.nodesMayUse(policy.Name(), p.Pod.Namespace())
		fits := len(policyLacks(policy, p)) == 0
		switch {
		case granted && fits:
			return
		case granted:
			usable = &policy
		case fits || fitting == nil:
			fitting, wrongBinding = &policy, binding
		}
	}
	if usable != nil {
		lacks := policyLacks(*usable, p)
		c.refusedMirror(usable.Get("spec"), "PodSecurityPolicy "+usable.Name()+" does not allow the plugin's pod", "give the policy "+strings.Join(lacks, "; "))
		return
	}
	if lacks := policyLacks(*fitting, p); len(lacks) > 0 {
		bindIt += "; and give the policy " + strings.Join(lacks, "; ")
	}
	c.refusedMirror(wrongBinding.Or(fitting.Node), "nothing among the files lets the group system:nodes use PodSecurityPolicy "+fitting.Name()+
		" (the kubelet makes the mirror pod, and a binding for service accounts does nothing)", bindIt)
}

func allows(list yamlfile.Node, values ...string) bool {
	return slices.ContainsFunc(list.Texts(), func(item string) bool { return item == "*" || slices.Contains(values, item) })
}

// nodesMayUse reports whether kubelets may use a policy. If not, it returns the
// subjects of a binding that grants it to others.
func (c *checker) nodesMayUse(policy, namespace string) (granted bool, others yamlfile.Node) {
	// An object with no namespace is applied to the one that the user chooses.
	here := func(o deployment.Object) bool {
		return cmp.Or(o.Get("metadata", "namespace").Text(), namespace) == namespace
	}
	grants := func(role deployment.Object) bool {
		return slices.ContainsFunc(role.Get("rules").Items(), func(rule yamlfile.Node) bool {
			names := rule.Get("resourceNames").Texts()
			return allows(rule.Get("verbs"), "use") && allows(rule.Get("resources"), "podsecuritypolicies") &&
				allows(rule.Get("apiGroups"), "policy", "extensions") && (len(names) == 0 || slices.Contains(names, policy))
		})
	}
	for _, binding := range append(c.ObjectsOf("RoleBinding"), c.ObjectsOf("ClusterRoleBinding")...) {
		kind, name := binding.Get("roleRef", "kind").Text(), binding.Get("roleRef", "name").Text()
		useful := name == "cluster-admin" || slices.ContainsFunc(c.ObjectsOf(kind), func(role deployment.Object) bool {
			return role.Name() == name && (kind == "ClusterRole" || here(role)) && grants(role)
		})
		if !useful || binding.Kind() == "RoleBinding" && !here(binding) {
			continue
		}
		for _, subject := range binding.Get("subjects").Items() {
			who := subject.Get("kind").Text() + " " + subject.Get("name").Text()
			if who == "Group system:nodes" || who == "Group system:authenticated" || strings.HasPrefix(who, "User system:node:") {
				return true, yamlfile.Node{}
			}
		}
		others = binding.Get("subjects")
	}
	return false, others
}

// policyLacks returns what a PodSecurityPolicy would need to admit the plugin's pod.
func policyLacks(policy deployment.Object, p *deployment.Plugin) []string {
	var lacks []string
	need := func(unmet bool, what string) {
		if unmet && !slices.Contains(lacks, what) {
			lacks = append(lacks, what)
		}
	}
	spec, pod := policy.Get("spec"), p.Pod
	need(pod.HostNetwork() && !spec.Get("hostNetwork").True(), "hostNetwork: true")
	for _, volume := range pod.Spec.Get("volumes").Items() {
		for _, field := range volume.Fields() {
			need(field.Name != "name" && !allows(spec.Get("volumes"), field.Name), field.Name+" in volumes")
		}
	}
	for _, process := range pod.Processes {
		container := process.Container
		for _, mount := range process.Mounts {
			prefixes := spec.Get("allowedHostPaths").Items()
			need(mount.Source.OnHost() && len(prefixes) > 0 && !slices.ContainsFunc(prefixes, func(allowed yamlfile.Node) bool {
				_, below := deployment.Below(allowed.Get("pathPrefix").Text(), mount.Source.Path)
				return below && (mount.ReadOnly || !allowed.Get("readOnly").True())
			}), "pathPrefix: "+mount.Source.Path+" in allowedHostPaths")
		}
		for _, declared := range container.Get("ports").Items() {
			port, _ := declared.Get("hostPort").Or(declared.Get("containerPort")).Int()
			need(pod.HostNetwork() && !slices.ContainsFunc(spec.Get("hostPorts").Items(), func(allowed yamlfile.Node) bool {
				low, _ := allowed.Get("min").Int()
				high, _ := allowed.Get("max").Int()
				return low <= port && port <= high
			}), "port "+strconv.Itoa(port)+" in hostPorts")
		}
		const profiles = "seccomp.security.alpha.kubernetes.io/allowedProfileNames"
		allowed := strings.Split(policy.Get("metadata", "annotations", profiles).Text(), ",")
		seccomp := pod.Security(container, "seccompProfile", "type").Text() == "RuntimeDefault" ||
			strings.HasSuffix(pod.Get("metadata", "annotations", "seccomp.security.alpha.kubernetes.io/pod").Text(), "/default")
		need(seccomp && !slices.ContainsFunc(allowed, func(name string) bool { return name == "*" || strings.HasSuffix(name, "/default") }),
			"the annotation "+profiles+": runtime/default")
		need(pod.Security(container, "privileged").True() && !spec.Get("privileged").True(), "privileged: true")
		need(process.User.IsRoot() && pod.Security(container, "runAsUser").Exists() && spec.Get("runAsUser", "rule").Text() == "MustRunAsNonRoot", "runAsUser: {rule: RunAsAny}")
		for _, capability := range pod.Security(container, "capabilities", "add").Texts() {
			need(!allows(spec.Get("allowedCapabilities"), capability), capability+" in allowedCapabilities")
		}
	}
	return lacks
}
