package generate

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// This file tests that a plan keeps what other rules, sockets and plugins rely on.

func wantRefusal(t *testing.T, target string, today site, want string, flags ...string) {
	t.Helper()
	if _, err := tryFrom(t, target, today.write(t), flags...); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%q: got %v, want %q", flags, err, want)
	}
}

func secondProvider() string {
	return strings.Replace(kmsProvider("v2", "second"), "socket.sock", "second.sock", 1)
}

// withSecondPlugin adds a pod with these flags, through which ConfigMaps are written.
func (s site) withSecondPlugin(flags ...string) site {
	pod := pluginPod(render.ExampleImage, append([]string{"/aws-encryption-provider", "--listen=/var/run/kmsplugin/second.sock", "--health-port=:8090"}, flags...)...)
	pod = strings.NewReplacer("{name: kms, namespace", "{name: second, namespace", "8080", "8090").Replace(pod)
	return s.with(manifestPath+"second.yaml", pod).with(configPath, s[configPath]+rule("configmaps", secondProvider()))
}

// The proof runs this project's code, so it would pass on each of these.
func TestWhatUpstreamWouldReadDifferentlyIsRefused(t *testing.T) {
	back := []string{"--to-upstream", "--image", upstreamImage}
	merged := withPlugin("v2", "--encryption-context=a=1", "--encryption-context=b=2")
	endpoint := withPlugin("v2", "--kms-endpoint=https://kms.{region}.example.com")
	wantRefusal(t, "pod", merged, "give --encryption-context once", back...)
	wantRefusal(t, "pod", endpoint, "give the whole URL", back...)
	wantRefusal(t, "pod", withPlugin("v2", "--kms-endpoint=kms.example.com"), "give the whole URL", back...)
	wantRefusal(t, "pod", withPlugin("v2", ourKey+","+otherRegion, twoSockets), "a plugin of its own", back...)
	wantList(t, "stages", []string{
		from(t, "pod", merged, append(back, "--encryption-context=a=1")...).outline(),
		from(t, "pod", endpoint, append(back, "--kms-endpoint=https://kms.eu-west-1.example.com")...).outline(),
	}, "write(plugin) rewrite prove forget(plugin)", "rewrite prove forget(plugin)")
}

func TestAGrantGoesOnlyAfterAProof(t *testing.T) {
	for _, flag := range []string{"--format=direct", "--kek-file=" + must.TempFile(t, kekLine("new"))} {
		s := from(t, "pod", sharingKEK(), "--key", earlierKey, flag)
		for n := 1; n < len(s.Stages); n++ {
			if policy := decodeJSON[render.Policy](t, s.stage(n).file(render.NodePolicyFile)); !allows(policy, "kms:Decrypt", render.ExampleKey, "") && !s.Stages[n].Prove {
				t.Errorf("stage %d of %q revokes today's key", n, s.outline())
			}
		}
	}
}

func TestAnotherPluginKeepsItsGrant(t *testing.T) {
	for _, key := range []string{ourKey, aliasKey} {
		s := from(t, "pod", withPlugin("v2").withSecondPlugin(key, homeRegion), "--key", otherRegion)
		if policy := decodeJSON[render.Policy](t, s.stage(3).file(render.NodePolicyFile)); !allows(policy, "kms:Encrypt", render.ExampleKey, "") || len(s.RetiredKeys) > 0 {
			t.Errorf("with %s the plan retires %q, and grants %+v", key, s.RetiredKeys, policy)
		}
	}
}

func TestAnotherPluginKeepsItsFiles(t *testing.T) {
	today := sharingKEK().withSecondPlugin(ourKey, "--format=envelope", "--kek-file=/var/run/kmsplugin/keks")
	wantRefusal(t, "pod", today, "a copy of its own", "--kek-file="+must.TempFile(t, kekLine("new")))
	wantRefusal(t, "pod", today, "a copy of its own", "--format=direct")
	from(t, "pod", today, "--debug")
}

func TestTwoPluginsInOnePod(t *testing.T) {
	today := withPlugin("v2").replacing(pluginPath, "  volumes:",
		"  - name: second\n    image: "+render.ExampleImage+"\n    volumeMounts: [{name: kms, mountPath: /var/run/kmsplugin}]\n"+
			"    command: [/aws-encryption-provider, "+ourKey+", --listen=/var/run/kmsplugin/second.sock, '--health-port=:8090']\n  volumes:")
	for container, providers := range [][2]string{{kmsProvider("v2", "old"), secondProvider()}, {secondProvider(), kmsProvider("v2", "old")}} {
		s := from(t, "pod", today.with(configPath, configHeader+rule("secrets", providers[0])+rule("configmaps", providers[1])), "--key", otherRegion)
		containers := s.stage(3).pod().Spec.Containers
		must.Contain(t, strings.Join(containers[container].Command, " "), otherRegion)
		must.Contain(t, strings.Join(containers[1-container].Command, " "), ourKey)
		must.Contain(t, s.stage(3).file(render.NodePolicyFile), render.ExampleKey)
		if _, outdated := readSite(t, s.stage(3).dir)["unchanged-kms.yaml"]; outdated {
			t.Error("the stage has today's pod beside its own")
		}
	}
}

func TestAGrantStaysForWhatIsNotRewritten(t *testing.T) {
	rules := configHeader + rule("secrets", localProvider("aescbc")) + rule("configmaps", kmsProvider("v2", "old"))
	for today, flag := range map[string]string{"--allowed-keys=": "--allowed-keys=", "--previous-key=": "--prune"} {
		s := from(t, "pod", withPlugin("v2", ourKey, today+earlierKey).with(configPath, rules), flag)
		if policy := decodeJSON[render.Policy](t, s.stage(3).file(render.NodePolicyFile)); !allows(policy, "kms:Decrypt", earlierKey, "") {
			t.Errorf("%s revokes a key that ConfigMaps may be under", flag)
		}
	}
}

func TestAnotherSocketLosesNoEarlierContextUnproven(t *testing.T) {
	today := withPlugin("v2", ourKey+","+earlierKey, twoSockets, "--previous-encryption-context=a=b").
		with(configPath, configHeader+rule("secrets", kmsProvider("v2", "old"), secondProvider()))
	s := from(t, "pod", today, "--encryption-context=a=b")
	for n := 1; n < len(s.Stages); n++ {
		const flag = "--previous-encryption-context=a=b"
		if stage := s.Stages[n]; slices.Contains(s.Stages[n-1].Plugin.Args, flag) && !slices.Contains(stage.Plugin.Args, flag) && !stage.Prove {
			t.Errorf("stage %d of %q takes the context from the second socket", n, s.outline())
		}
	}
}

func TestRecoveryCopiesDoNotEndUnasked(t *testing.T) {
	today := withPlugin("v2", "--recovery-recipients-file=/var/run/kmsplugin/recipients").
		with("var/run/kmsplugin/recipients", newIdentity(t).Recipient().String()).replacing(manifestPath+"kube-apiserver.yaml", "v1.34.3", "v1.28.9")
	wantRefusal(t, "pod", today, "add --recovery-recipients-file=", "--kms-api=v1")
	from(t, "pod", today, "--kms-api=v1", "--recovery-recipients-file=")
}

func TestAProviderThatOnlyReadsPassesOnItsTimeout(t *testing.T) {
	today := withPlugin("v1").with(configPath, configHeader+rule("secrets", localProvider("aescbc"), kmsProvider("v1", "old")))
	must.Contain(t, from(t, "pod", today, "--kms-api=v2").stage(3).file(render.ConfigFile), "timeout: 5s")
}

func TestAVariableThatADropInOverridesIsRefused(t *testing.T) {
	const unit, version = "etc/systemd/system/" + render.UnitFile, "--kubernetes-version=1.34"
	today := withoutPlugin("systemd", "", rule("secrets", kmsProvider("v2", "old"))).
		with(unit, "[Service]\nEnvironment=AWS_PROFILE=unit\nExecStart=/usr/bin/aws-encryption-provider "+ourKey+"\n")
	must.Contain(t, from(t, "systemd", today, version, "--env=AWS_PROFILE=new").stage(1).file(render.UnitFile), "AWS_PROFILE=new")
	wantRefusal(t, "systemd", today.with(unit+".d/aws.conf", "[Service]\nEnvironment=AWS_PROFILE=old\n"), "a drop-in sets AWS_PROFILE", version, "--env=AWS_PROFILE=new")
}

func TestAnInstanceGroupsFileIsNotEditedInTheCluster(t *testing.T) {
	keks := "--kek-file=" + must.TempFile(t, kekLine("old"))
	today := readSite(t, from(t, "kops", withoutPlugin("kops", "1.34.3", ""), ourImage, ourKey, "--format=envelope", keks).stage(3).dir)
	today["cluster.yaml"] += "---\napiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata: {name: cp-a}\n" +
		"spec:\n  role: Master\n  fileAssets: [{name: keks, path: " + render.KEKPath + ", content: " + strings.TrimSpace(kekLine("old")) + "}]\n"
	wantRefusal(t, "kops", today, "instance group cp-a", "--kek-file="+must.TempFile(t, kekLine("new")))
}

func TestANewSecretKeepsTheLabelsOfTodays(t *testing.T) {
	const move = "clusterctl.cluster.x-k8s.io/move"
	before, _, _ := strings.Cut(withoutPlugin(render.ClusterAPI, "1.34.3", rule("secrets", plainReader))["cluster.yaml"], "      content:")
	today := site{"cluster.yaml": before + "      contentFrom: {secret: {name: enc, key: config}}\n---\napiVersion: v1\nkind: Secret\n" +
		"metadata: {name: enc, labels: {" + move + ": 'true'}}\n" +
		"data: {config: " + base64.StdEncoding.EncodeToString([]byte(configHeader+rule("secrets", localProvider("aescbc")))) + "}\n"}
	text, _, _ := strings.Cut(from(t, render.ClusterAPI, today, ourImage, ourKey).stage(3).file("control-plane.yaml"), "\n---\n")
	wantList(t, "the label", []string{decode[corev1.Secret](t, text).Labels[move]}, "true")
}
