//go:build e2e

package install

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/rig"
)

const (
	manifests      = "etc/kubernetes/manifests"
	patchFile      = "kube-apiserver-liveness.yaml"
	preflightError = "[ERROR DirAvailable--etc-kubernetes-manifests]"
)

// kubeadm runs in an empty network namespace, with root as its file system, so
// it can neither reach nor change this machine.
func kubeadm(t *testing.T, version, root, config string, args ...string) rig.Command {
	t.Helper()
	write(t, config, root, "kubeadm.yaml")
	unshare := []string{"--net"}
	if os.Getuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	return rig.Cmd("unshare", slices.Concat(unshare, []string{rig.KubeTool(t, "kubeadm", version)}, args,
		[]string{"--rootfs", root, "--config", "/kubeadm.yaml"})...)
}

// nodeFields are what a user's own InitConfiguration or JoinConfiguration adds.
const nodeFields = "  name: node\n  criSocket: unix:///run/none.sock\n"

func apiVersionLine(config string) string {
	return regexp.MustCompile(`(?m)^apiVersion: .*\n`).FindString(config)
}

// document returns the generated document of a kind, or only its header if there is none.
func document(t *testing.T, dir, kind string) string {
	t.Helper()
	config := must.ReadFile(t, dir, "kubeadm.yaml")
	for doc := range strings.SplitSeq(config, "---\n") {
		if strings.Contains(doc, "\nkind: "+kind+"\n") {
			return doc
		}
	}
	return apiVersionLine(config) + "kind: " + kind + "\n"
}

// initConfig completes the generated configuration, and gives the node the patch that it names.
func initConfig(t *testing.T, dir, root string) string {
	t.Helper()
	if patch, err := os.ReadFile(filepath.Join(dir, patchFile)); err == nil {
		write(t, string(patch), root, "etc/kubernetes/kms/patches", patchFile)
	}
	return document(t, dir, "ClusterConfiguration") + "---\n" + document(t, dir, "InitConfiguration") +
		"localAPIEndpoint: {advertiseAddress: 192.0.2.10}\nnodeRegistration:\n" + nodeFields
}

func renderAPIServer(t *testing.T, version, root, config string) corev1.PodSpec {
	t.Helper()
	result := kubeadm(t, version, root, config, "init", "phase", "control-plane", "apiserver").Run(t)
	if result.Code != 0 || strings.Contains(result.Stderr, "unknown field") {
		t.Fatalf("kubeadm objects: %+v", result)
	}
	return decode[corev1.Pod](t, must.ReadFile(t, root, manifests, "kube-apiserver.yaml")).Spec
}

func TestKubeadmRendersBothMounts(t *testing.T) {
	eachRelease(t, []string{"1.17.5", "1.22.4"}, func(t *testing.T, version string) {
		root := t.TempDir()
		pod := renderAPIServer(t, version, root, initConfig(t, generate(t, "kubeadm", version), root))
		container := pod.Containers[0]
		for _, probe := range []*corev1.Probe{container.LivenessProbe, container.StartupProbe} {
			if version == "1.22.4" && (!strings.Contains(probe.HTTPGet.Path, "exclude=kms-provider-0") || probe.HTTPGet.Port.IntValue() != 6443) {
				t.Errorf("a failing plugin would restart kube-apiserver: %+v", probe.HTTPGet)
			}
		}
		if !slices.Contains(container.Command, "--encryption-provider-config=/etc/kubernetes/kms/encryption-config.yaml") {
			t.Errorf("no encryption flag in %q", container.Command)
		}
		onHost := map[string]string{}
		for _, volume := range pod.Volumes {
			onHost[volume.Name] = volume.HostPath.Path
		}
		for _, dir := range []string{"/etc/kubernetes/kms", "/var/run/kmsplugin"} {
			if !slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool {
				return m.MountPath == dir && onHost[m.Name] == dir && m.ReadOnly
			}) {
				t.Errorf("%s is not among %+v", dir, container.VolumeMounts)
			}
		}
	})
}

func TestKubeadmJoinAcceptsTheManifest(t *testing.T) {
	eachRelease(t, []string{"1.17.5", "1.22.4"}, func(t *testing.T, version string) {
		dir, root := generate(t, "kubeadm", version), t.TempDir()
		write(t, must.ReadFile(t, dir, "aws-encryption-provider.yaml"), root, manifests, "aws-encryption-provider.yaml")
		// An empty root fails other checks, so kubeadm lists its errors and goes no further.
		objects := func(join string) bool {
			result := kubeadm(t, version, root, join+nodeFields+
				"controlPlane: {localAPIEndpoint: {advertiseAddress: 192.0.2.11}}\n"+
				"discovery: {bootstrapToken: {apiServerEndpoint: '127.0.0.1:6443', token: abcdef.0123456789abcdef, unsafeSkipCAVerification: true}}\n",
				"join", "phase", "preflight").Run(t)
			wantRefusal(t, result, "[ERROR ")
			return strings.Contains(result.Stderr, preflightError)
		}

		join := document(t, dir, "JoinConfiguration")
		hasJoin := strings.Contains(join, "ignorePreflightErrors")
		if needed := objects(apiVersionLine(join) + "kind: JoinConfiguration\nnodeRegistration:\n"); needed != hasJoin {
			t.Fatalf("kubeadm objects to the manifest: %v, but a JoinConfiguration was written: %v", needed, hasJoin)
		}
		if hasJoin && objects(join) {
			t.Error("kubeadm still objects to the manifest")
		}
	})
}

func TestRootlessAPIServerIsInTheSocketsGroup(t *testing.T) {
	if os.Getuid() != 0 {
		t.Fatal("kubeadm gives files to other users here, so run this as root")
	}
	eachRelease(t, []string{"1.22.4"}, func(t *testing.T, version string) {
		dir, root := generate(t, "kubeadm", version, "--rootless"), t.TempDir()
		write(t, "root:x:0:0::/root:/bin/sh\n", root, "etc/passwd")
		write(t, "root:x:0:\n", root, "etc/group")
		for _, step := range regexp.MustCompile(`sudo (groupadd|useradd) (.*)`).FindAllStringSubmatch(must.ReadFile(t, dir, "STEPS.md"), -1) {
			rig.Cmd("/usr/sbin/"+step[1], append([]string{"--prefix", root}, strings.Fields(step[2])...)...).Output(t)
		}
		// kubeadm hands these to kube-apiserver's user, without reading them.
		for _, name := range []string{"sa.pub", "sa.key", "apiserver.key", "apiserver-kubelet-client.key", "front-proxy-client.key", "apiserver-etcd-client.key"} {
			write(t, "", root, "etc/kubernetes/pki", name)
		}

		apiserver := renderAPIServer(t, version, root, initConfig(t, dir, root)).SecurityContext
		plugin := decode[corev1.Pod](t, must.ReadFile(t, dir, "aws-encryption-provider.yaml")).Spec
		if *apiserver.RunAsUser == 0 || !slices.Equal(plugin.SecurityContext.SupplementalGroups, []int64{*apiserver.RunAsGroup}) ||
			!slices.Contains(plugin.Containers[0].Command, fmt.Sprint("--socket-group=", *apiserver.RunAsGroup)) {
			t.Errorf("kube-apiserver runs as %v, and the plugin as %v with %q", apiserver, plugin.SecurityContext, plugin.Containers[0].Command)
		}
	})
}

func TestStepsNeverReplaceAFile(t *testing.T) {
	dir, node := generate(t, "kubeadm", rig.Kubernetes), t.TempDir()
	script := regexp.MustCompile(`(?s)    place\(\).*?\n\n`).FindString(must.ReadFile(t, dir, "STEPS.md"))
	script = strings.NewReplacer("sudo ", "", " /etc/", " ./node/etc/", " root", ` "$(id -g)"`).Replace(script)
	must.Do(t, os.Symlink(node, filepath.Join(dir, "node")))
	place := rig.Command{Path: "sh", Args: []string{"-c", script}, Dir: dir}

	existing := write(t, "my providers", node, "etc/kubernetes/kms/encryption-config.yaml")
	wantRefusal(t, place.Run(t), "exists and differs")
	if _, err := os.Stat(filepath.Join(node, manifests)); err == nil || must.ReadFile(t, existing) != "my providers" {
		t.Fatal("the steps went on, or replaced the file")
	}

	must.Do(t, os.Remove(existing))
	place.Output(t)
	place.Output(t) // they may be run again
	if must.ReadFile(t, existing) != must.ReadFile(t, dir, "encryption-config.yaml") ||
		must.ReadFile(t, node, manifests, "aws-encryption-provider.yaml") != must.ReadFile(t, dir, "aws-encryption-provider.yaml") {
		t.Error("the files did not arrive")
	}
}

// Someone gave the manifest its flag and mounts by hand, and kubeadm's configuration has neither.
func TestKubeadmWritesAgainWhatOnlyTheManifestHad(t *testing.T) {
	installed, node := generate(t, "kubeadm", rig.Kubernetes), t.TempDir()
	before := renderAPIServer(t, rig.Kubernetes, node, initConfig(t, installed, node))
	write(t, must.ReadFile(t, installed, pluginPod), node, manifests, pluginPod)
	write(t, must.ReadFile(t, installed, "encryption-config.yaml"), node, "etc/kubernetes/kms/encryption-config.yaml")

	stage, root := filepath.Join(generate(t, "kubeadm", rig.Kubernetes, "--from", filepath.Join(node, "etc"), "--debug"), "stage-1"), t.TempDir()
	after := renderAPIServer(t, rig.Kubernetes, root, initConfig(t, stage, root))
	must.Equal(t, "the command and mounts", fmt.Sprint(after.Containers[0].Command, after.Containers[0].VolumeMounts),
		fmt.Sprint(before.Containers[0].Command, before.Containers[0].VolumeMounts))
}
