package generate

import (
	"encoding/csv"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan/planner"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/awkward"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

var podTargets = []string{"kops", "terraform", "kubeadm", render.ClusterAPI, "pod"}

func TestOneSocketThroughout(t *testing.T) {
	const socket = "/srv/kubernetes/kube-apiserver/my kms/é.sock"
	for _, target := range podTargets {
		o := generate(t, target, "1.34", "--listen", " unix://"+socket)
		pod := o.pod().Spec
		providers := decode[apiserverv1.EncryptionConfiguration](t, o.onNode(render.ConfigFile)).Resources[0].Providers
		wantList(t, target,
			[]string{o.daemon().Keys[0].Socket, providers[0].KMS.Endpoint, pod.Containers[0].VolumeMounts[0].MountPath, pod.Volumes[0].HostPath.Path},
			socket, "unix://"+socket, path.Dir(socket), path.Dir(socket))
	}
}

func TestProviderFollowsKubernetes(t *testing.T) {
	for kubernetes, want := range map[string][]string{
		"1.13": {"", "aws-kms-v1"}, "1.28.9": {"", "aws-kms-v1"}, "1.29": {"v2", "aws-kms-v2"}, "v1.37.0": {"v2", "aws-kms-v2"},
	} {
		resource := decode[apiserverv1.EncryptionConfiguration](t, generate(t, "pod", kubernetes).file(render.ConfigFile)).Resources[0]
		kms := resource.Providers[0].KMS
		wantList(t, kubernetes, []string{kms.APIVersion, kms.Name}, want...)
		wantList(t, "resources", resource.Resources, "secrets")
		if len(resource.Providers) != 2 || resource.Providers[1].Identity == nil {
			t.Errorf("%s: plaintext Secrets would be unreadable: %+v", kubernetes, resource.Providers)
		}
	}
}

func TestPodIsHardened(t *testing.T) {
	for _, target := range podTargets {
		o := generate(t, target, "1.34")
		pod := o.pod().Spec
		c := pod.Containers[0]
		probe := c.LivenessProbe.HTTPGet
		for what, holds := range map[string]bool{
			"host network":      pod.HostNetwork,
			"critical priority": pod.PriorityClassName == "system-node-critical" && *pod.Priority == 2000001000,
			"liveness":          probe.Host == "127.0.0.1" && probe.Port.IntValue() == 8083 && probe.Path == "/livez",
			"a loopback port":   o.daemon().HealthAddr == "127.0.0.1:8083",
			"no other probe":    c.ReadinessProbe == nil && c.StartupProbe == nil,
			"no capabilities":   reflect.DeepEqual(c.SecurityContext.Capabilities, &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}),
			"no escalation":     !*c.SecurityContext.AllowPrivilegeEscalation,
			"a read-only root":  *c.SecurityContext.ReadOnlyRootFilesystem,
			"seccomp":           pod.SecurityContext.SeccompProfile.Type == corev1.SeccompProfileTypeRuntimeDefault,
			"requests":          !c.Resources.Requests.Cpu().IsZero() && !c.Resources.Requests.Memory().IsZero(),
			"no API references": pod.ServiceAccountName == "" && pod.ImagePullSecrets == nil && c.EnvFrom == nil,
			"only a soft limit": slices.Equal(c.Env, []corev1.EnvVar{{Name: "GOMEMLIMIT", Value: "96MiB"}}) && c.Resources.Limits == nil,
			"one host path":     len(pod.Volumes) == 1 && pod.Volumes[0].HostPath != nil,
		} {
			if !holds {
				t.Errorf("%s: the pod lacks %s", target, what)
			}
		}
	}
	if generate(t, "pod", "1.18").pod().Spec.SecurityContext.SeccompProfile != nil {
		t.Error("Kubernetes 1.18 has no seccompProfile field")
	}
}

func TestProbeFollowsHealthFlags(t *testing.T) {
	for addr, host := range map[string]string{"9000": "127.0.0.1", "0.0.0.0:9000": "127.0.0.1", "[::1]:9000": "::1"} {
		probe := generate(t, "pod", "1.34", "--health-port", addr, "--livez-path", "alive").pod().Spec.Containers[0].LivenessProbe.HTTPGet
		wantList(t, addr, []string{probe.Host, probe.Port.String(), probe.Path}, host, "9000", "/alive")
	}
}

func TestKopsFollowsItsVersion(t *testing.T) {
	const allRoles, newRoles = "Master ControlPlane APIServer", "ControlPlane APIServer"
	for _, c := range []struct{ kubernetes, kops, roles, yamlKeys, terraformKeys string }{
		{"1.17", "1.20", allRoles, "master", "master"},
		{"1.17", "1.21", allRoles, "apiserver master", "apiserver master"},
		{"1.25", "", allRoles, "apiserver master", "apiserver master"},
		{"1.25", "1.26", allRoles, "apiserver master", "apiserver control-plane"},
		{"1.26", "", newRoles, "apiserver master", "apiserver control-plane"},
	} {
		for target, keys := range map[string]string{"kops": c.yamlKeys, "terraform": c.terraformKeys} {
			o := generate(t, target, c.kubernetes, "--kops-version", c.kops)
			what, fields := target+" "+c.kubernetes+" "+c.kops, o.kops()
			wantList(t, what, fields.FileAssets[0].Roles, strings.Fields(c.roles)...)
			wantList(t, what, slices.Sorted(maps.Keys(fields.AdditionalPolicies)), strings.Fields(keys)...)
			wantList(t, what, []string{o.daemon().Keys[0].Socket}, "/srv/kubernetes/kube-apiserver/kms/socket.sock")
			for _, statements := range fields.AdditionalPolicies {
				wantList(t, what, decodeJSON[[]render.Statement](t, statements)[0].Resource, render.ExampleKey)
			}
			if !fields.EncryptionConfig {
				t.Errorf("%s: encryption is off", what)
			}
			if assumed := strings.Contains(o.file(render.StepsFile), "This assumes kops"); assumed != (c.kubernetes == "1.25" && c.kops == "") {
				t.Errorf("%s: the steps assume a kops version: %v", what, assumed)
			}
		}
	}
}

func TestTerraformIsFormatted(t *testing.T) {
	for _, kubernetes := range []string{"1.17", "1.22", "1.34"} {
		text := generate(t, "terraform", kubernetes).file("kops-cluster.tf")
		wantList(t, kubernetes, []string{text}, string(hclwrite.Format([]byte(text))))
	}
}

func TestKubeadmFollowsItsVersion(t *testing.T) {
	const asMap, asList = "encryption-provider-config: /etc", "- name: encryption-provider-config\n"
	for _, c := range []struct {
		kubernetes, schema, args string
		preflight                bool
	}{
		{"1.15", "v1beta2", asMap, true},
		{"1.21", "v1beta2", asMap, true},
		{"1.22.17", "v1beta3", asMap, true},
		{"1.23", "v1beta3", asMap, false},
		{"1.30", "v1beta3", asMap, false},
		{"1.31", "v1beta4", asList, false},
	} {
		fragments := []string{generate(t, "kubeadm", c.kubernetes).file("kubeadm.yaml")}
		must.Contain(t, fragments[0], "kubeadm.k8s.io/"+c.schema, c.args)
		for version, args := range map[string]string{"v1beta1": asMap, "v1beta2": asList} {
			o := generate(t, render.ClusterAPI, c.kubernetes, "--cluster-api-version", version)
			o.controlPlaneFiles()
			fragments = append(fragments, o.file("control-plane.yaml"))
			must.Contain(t, o.file("control-plane.yaml"), "controlplane.cluster.x-k8s.io/"+version, args)
		}
		for _, fragment := range fragments {
			if strings.Contains(fragment, "- DirAvailable--etc-kubernetes-manifests") != c.preflight {
				t.Errorf("%s: want the join preflight ignored: %v\n%s", c.kubernetes, c.preflight, fragment)
			}
		}
	}
}

func TestRootless(t *testing.T) {
	for _, version := range []string{"v1beta1", "v1beta2"} {
		o := generate(t, render.ClusterAPI, "1.30", "--rootless", "--cluster-api-version", version)
		must.Contain(t, o.file("control-plane.yaml"), "RootlessControlPlane: true", "- groupadd --system --gid 583 kubeadm-kas", "- useradd ",
			"chgrp 583 /etc/kubernetes/kms/encryption-config.yaml", `permissions: "0640"`)
		if daemon := o.daemon(); daemon.SocketGroup != "583" || daemon.SocketMode != 0o660 {
			t.Errorf("the socket has group %q and mode %o", daemon.SocketGroup, daemon.SocketMode)
		}
	}
	o := generate(t, "pod", "1.30", "--rootless", "--socket-group", "0120")
	if groups := o.pod().Spec.SecurityContext.SupplementalGroups; !slices.Equal(groups, []int64{120}) || o.daemon().SocketGroup != "120" {
		t.Errorf("the plugin is in %v, and gives the socket to %s", groups, o.daemon().SocketGroup)
	}
	must.Contain(t, generate(t, "systemd", "1.30", "--rootless", "--socket-group", "kube").file(render.UnitFile),
		"\nType=notify\n", "\nSupplementaryGroups=kube\n", "--socket-group=kube", "--socket-mode=0660")
}

func TestEveryDaemonFlagPassesThrough(t *testing.T) {
	const socket = "/srv/kubernetes/kube-apiserver/mine/kms.sock"
	flags := []string{
		"--key", multiRegionKey, "--listen=" + socket, "--encryption-context=a=b", "--socket-mode=0660", "--socket-group=120",
		"--region=eu-west-1", "--replica-regions=us-east-1", "--replica-regions=us-west-2", "--kms-endpoint=https://kms.{region}.example.com",
		"--profile=prod", "--role-arn=" + role, "--role-external-id=id", "--role-session-name=node", "--source-arn=" + role,
		"--retry-token-capacity=50", "--format=envelope", "--cache-size=9", "--key-id-suffix=2", "--track-key-material",
		"--allowed-keys=" + earlierKey, "--health-port=:9000", "--healthz-path=/h", "--livez-path=/l", "--health-interval=9s",
		"--outage-grace=9m", "--stop-writes-when-revoked=false", "--debug",
		"--previous-key=" + earlierKey, "--previous-encryption-context=", "--previous-encryption-context=c=d",
	}
	offered := pflag.NewFlagSet("", pflag.ContinueOnError)
	planner.DaemonFlags{}.AddTo(offered)
	offered.VisitAll(func(f *pflag.Flag) {
		if f.Name != planner.RecipientsFlag && f.Name != planner.KEKFlag && !strings.Contains(strings.Join(flags, " "), "--"+f.Name) {
			t.Errorf("decide whether --%s needs more than passing through, then add it here", f.Name)
		}
	})
	want, err := config.Parse(flags)
	if err != nil {
		t.Fatal(err)
	}
	for _, target := range podTargets {
		o := generate(t, target, "1.34", flags...)
		if got := o.daemon(); !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", target, got, want)
		}
		if mount := o.pod().Spec.Containers[0].VolumeMounts[1]; mount.MountPath != "/root/.aws" || !mount.ReadOnly {
			t.Errorf("%s: the profile's files are mounted as %+v", target, mount)
		}
	}
}

func TestRecipientsReachThePlugin(t *testing.T) {
	recipient := newIdentity(t).Recipient().String()
	local := must.TempFile(t, "\ufeff# {{ kept in the safe }}\r\n"+recipient+" \r\n")
	for _, target := range podTargets {
		o := generate(t, target, "1.34", "--"+planner.RecipientsFlag, local)
		pod := o.pod().Spec
		mount := pod.Containers[0].VolumeMounts[1]
		wantList(t, target, []string{o.onNode(render.RecipientsFile), o.daemon().RecoveryRecipientsFile, mount.MountPath, pod.Volumes[1].HostPath.Path},
			recipient+"\n", render.RecipientsPath, render.RecipientsPath, render.RecipientsPath)
		if !mount.ReadOnly {
			t.Errorf("%s: the plugin may rewrite its recipients", target)
		}
	}
	o := generate(t, "systemd", "1.34", "--"+planner.RecipientsFlag, local)
	must.Contain(t, o.file(render.UnitFile), "--recovery-recipients-file="+render.RecipientsPath)
	must.Contain(t, o.file(render.StepsFile), "place recovery-recipients.txt "+render.RecipientsPath)
}

func TestStepsAreInOrder(t *testing.T) {
	for target, order := range map[string][]string{
		"kops":            {"kops edit cluster", "kops create secret encryptionconfig", "kops update cluster"},
		"terraform":       {"terraform apply -target", "kops create secret encryptionconfig", "terraform apply\n"},
		"kubeadm":         {"put-role-policy", "place encryption-config.yaml", "place aws-encryption-provider.yaml", "kubeadm init"},
		render.ClusterAPI: {"put-role-policy", "Add control-plane.yaml"},
		"systemd":         {"put-role-policy", "place aws-encryption-provider.service", "systemctl enable", "/readyz", "--encryption-provider-config="},
		"pod":             {"put-role-policy", "place aws-encryption-provider.yaml", "/readyz", "--encryption-provider-config="},
	} {
		rest := generate(t, target, "1.34").file(render.StepsFile)
		for _, text := range slices.Concat([]string{"DO NOT apply these files", "--from"}, order, []string{"kmsctl doctor"}) {
			var found bool
			if _, rest, found = strings.Cut(rest, text); !found {
				t.Errorf("%s: %q is missing or too early", target, text)
				break
			}
		}
	}
}

func TestValuesStayText(t *testing.T) {
	for seed := range 40 {
		value := awkward.Text.Example(seed) + "."
		var record strings.Builder
		if err := csv.NewWriter(&record).WriteAll([][]string{{"name=" + value}}); err != nil {
			t.Fatal(err)
		}
		for _, target := range podTargets {
			o := generate(t, target, "1.34", "--encryption-context", strings.TrimSuffix(record.String(), "\n"))
			wantList(t, target, []string{o.daemon().Keys[0].Context["name"]}, value)

			statements := decodeJSON[render.Policy](t, o.file(render.NodePolicyFile)).Statement
			if target == "kops" || target == "terraform" {
				statements = decodeJSON[[]render.Statement](t, o.kops().AdditionalPolicies["apiserver"])
			}
			inPolicy := statements[0].Condition.Pairs["kms:EncryptionContext:name"]
			wantList(t, target+"'s policy", []string{strings.ReplaceAll(inPolicy, "${$}", "$")}, value)

			if target != render.ClusterAPI {
				continue
			}
			for _, mark := range []string{"{{", "{%", "{#", "$"} {
				if strings.Contains(o.file("control-plane.yaml"), mark) {
					t.Errorf("cloud-init or clusterctl would expand %s in %q", mark, value)
				}
			}
		}
	}
}
