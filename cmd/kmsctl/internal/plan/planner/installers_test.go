package planner

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const clusterConfiguration = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\n"

func kopsCluster(version string) files {
	return files{"cluster.yaml": "apiVersion: kops.k8s.io/v1alpha2\nkind: Cluster\nmetadata: {name: prod.example.com}\nspec:\n  kubernetesVersion: " + version + "\n"}
}

func controlPlane(version string) files {
	return files{"plane.yaml": "apiVersion: controlplane.cluster.x-k8s.io/v1beta1\nkind: KubeadmControlPlane\nmetadata: {name: prod}\n" +
		"spec:\n  version: v" + version + "\n  kubeadmConfigSpec: {format: cloud-config}\n"}
}

// folder returns the files of a stage's.
func (r *Result) folder(stage plan.Stage) files {
	found := files{}
	for name := range stage.Outputs {
		found[name] = r.text(stage.Dir + "/" + name)
	}
	return found
}

func byKubeadm(f files) files {
	return f.replacing(serverPath, "metadata: {", "metadata: {annotations: {kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint: a}, ")
}

func TestTheTargetIsFoundFromTheFiles(t *testing.T) {
	bare := files{serverPath: server("1.34.3")}
	service := files{serverUnit: "[Service]\nExecStart=/usr/bin/kube-apiserver\n"}
	for want, result := range map[string]*Result{
		"pod":             bare.change(t, install...),
		"kubeadm":         byKubeadm(bare).change(t, install...),
		"systemd":         service.change(t, asService...),
		"kops":            kopsCluster("1.34.3").change(t, install...),
		render.ClusterAPI: controlPlane("1.34.3").change(t, install...),
	} {
		must.Equal(t, "the target", result.Plan.Target, want)
	}
	ofKops := files{"etc/kubernetes/manifests/kube-apiserver.manifest": strings.ReplaceAll(server("1.34.3"), "/etc/kubernetes/enc", "/srv/kubernetes/kube-apiserver")}
	if _, err := ofKops.try(t, install...); !errors.Is(err, ErrKopsNode) {
		t.Errorf("a node of kops gives %v", err)
	}
	elsewhere := files{"etc/kubelet.d/api.yaml": server("1.34.3"), "var/lib/kubelet/config.yaml": "staticPodPath: /etc/kubelet.d\n"}
	after := elsewhere.after(t, elsewhere.change(t, install...))
	must.Contain(t, after["etc/kubelet.d/api.yaml"]+after["etc/kubelet.d/"+render.PodFile], "--encryption-provider-config", keyA)
}

func TestKubeadmConfigEndsWithAllThatTheManifestHas(t *testing.T) {
	for name, c := range map[string]struct {
		today files
		flags []string
		want  []string
	}{
		"a new plugin":       {files{serverPath: server("1.34.3", configFlag), configPath: configOf(rule("secrets", aescbc))}, install, []string{"/var/run/kmsplugin"}},
		"only the plugin":    {node(rule("secrets", kms("v1", "one", "a"))), []string{"--debug"}, []string{"hostPath: /run/kms", "KMSv1=true"}},
		"a change by reload": {node(secretsOnA).replacing(serverPath, "--feature-gates=KMSv1", "--encryption-provider-config-automatic-reload"), []string{"--resources=configmaps"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			stored := clusterConfiguration
			for _, stage := range byKubeadm(c.today).change(t, c.flags...).Plan.Stages[1:] {
				if edit := stage.APIServer.Files[1].Edit; edit.Kubeadm {
					stored = must.Get(edit.ClusterConfiguration([]byte(stored)))
				}
			}
			must.Contain(t, stored, append(c.want, "value: /"+configPath, "hostPath: /etc/kubernetes/enc")...)
			must.Equal(t, "flags", strings.Count(stored, "name: encryption-provider-config\n"), 1)
		})
	}
}

func TestKubesprayKeepsOtherConfigurationsBesideItsOwn(t *testing.T) {
	own := clusterConfiguration + "apiServer: {certSANs: [api]}\n"
	today := files{
		serverPath: server("1.34.3"), "etc/kubernetes/kubeadm-config.yaml": own, "etc/kubernetes/kubeadm-config.yaml.123.2024-01-01@10:00:00~": own,
		"etc/kubernetes/kubeadm-images.yaml": clusterConfiguration + "imageRepository: registry.example.com\n",
	}
	must.Contain(t, today.change(t, install...).text("stage-1/kubeadm.yaml"), "certSANs", "encryption-provider-config")
	today.with("etc/kubernetes/other.yaml", own).refuses(t, "each describe a cluster", install...)
}

func TestWhatAPlanCannotHoldIsRefusedWithTheWayByHand(t *testing.T) {
	plane := controlPlane("1.34.3")
	plane.replacing("plane.yaml", "cloud-config", "bottlerocket").refuses(t, "/var/lib/kubeadm", install...)
	plane.replacing("plane.yaml", "{name: prod}", "{name: prod, labels: {topology.cluster.x-k8s.io/owned: ''}}").refuses(t, "a ClusterClass owns", install...)
	files{"template.yaml": "apiVersion: controlplane.cluster.x-k8s.io/v1beta1\nkind: KubeadmControlPlaneTemplate\nspec: {template: {spec: {kubeadmConfigSpec: {}}}}\n"}.
		refuses(t, "immutable", install...)

	today := node(secretsOnA)
	_, spec, _ := strings.Cut(today[pluginPath], "spec:\n")
	delete(today, pluginPath)
	today.with("ds.yaml", "apiVersion: apps/v1\nkind: DaemonSet\nspec:\n template:\n  spec:\n"+render.PrefixLines("  ", spec)).refuses(t, "edit the DaemonSet", "--debug")

	o := parse(t, install...)
	o.Target = render.TargetNamed("terraform")
	_, err := ChangeNode(files{"main.tf": `resource "kops_cluster" "a" {}`}.write(t), o)
	must.Contain(t, fmt.Sprint(err), ".tf files are not read", "kops get cluster --name")
}

func TestOnlyANewPluginInheritsFromKops(t *testing.T) {
	const site = "  egressProxy: {httpProxy: {host: proxy.example.com}}\n  containerd: {selinuxEnabled: true}\n"
	installed := kopsCluster("1.34.3").change(t, install...)
	running := installed.folder(installed.lastStage())
	running["cluster.yaml"] += site
	lacks(t, running.change(t, "--key="+keyB).text("stage-1/cluster.yaml"), "HTTPS_PROXY", "spc_t")
}

func TestTheLivenessPatchLeavesOutEveryProvider(t *testing.T) {
	installed := controlPlane("1.26.5").change(t, install...)
	running := installed.folder(installed.lastStage())
	for _, resource := range []string{"configmaps", "pods"} {
		more := running.change(t, "--resources="+resource)
		running = more.folder(more.lastStage())
	}
	must.Contain(t, running.change(t, "--key="+keyB).text("stage-2/control-plane.yaml"), "exclude=kms-provider-5")
}

func TestKopsIsGrantedTheKeyBeforeItIsTried(t *testing.T) {
	steps := kopsCluster("1.36.1").change(t, install...).text(render.StepsFile)
	must.Contain(t, steps, "masters.prod.example.com")
	if grant := strings.Index(steps, "aws iam put-role-policy"); grant < 0 || grant > strings.Index(steps, "kmsctl rollout") {
		t.Errorf("the grant does not come first:\n%s", steps)
	}
}

// Without its name, each of these commands acts on kubectl's current context.
func TestEveryPrintedCommandNamesItsCluster(t *testing.T) {
	command := regexp.MustCompile(`(?m)^    (kops|kubectl|kmsctl) .*`)
	for _, target := range render.Targets {
		o := parse(t, append(install, "--kubernetes-version=1.24")...)
		o.Target, o.PodSecurityPolicy = target, !target.Unit
		today := files{serverPath: server("1.24.3")}
		if target.Kops {
			today = kopsCluster("1.24.3")
		} else if target.Embeds {
			today = controlPlane("1.24.3")
		}
		fresh, _, err := Install(o)
		must.Do(t, err)
		planned := must.Get(ChangeNode(today.write(t), o)).text(render.StepsFile)
		for _, steps := range []string{fresh[len(fresh)-1].Content, planned} {
			lines := command.FindAllString(steps, -1)
			must.Equal(t, target.Name+" has commands", len(lines) > 0, true)
			for _, line := range lines {
				must.Contain(t, line, map[bool]string{true: " --name ", false: " --context "}[strings.HasPrefix(line, "    kops")])
			}
		}
		if target.Kops {
			must.Contain(t, planned, "encryptionconfig --name prod.example.com")
		}
		if target.ReplacesNodes() {
			must.Contain(t, planned, "--node-image registry.example.com/aws-encryption-provider:kmsctl-v2")
			lacks(t, planned, "ssh")
		}
	}
}
