package generate

import (
	"encoding/pem"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/net/http/httpproxy"
	corev1 "k8s.io/api/core/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/awkward"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

func certificate(t *testing.T) string {
	t.Helper()
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

func environment(pod corev1.Pod) map[string]string {
	env := map[string]string{}
	for _, variable := range pod.Spec.Containers[0].Env {
		env[variable.Name] = strings.ReplaceAll(variable.Value, "$$", "$")
	}
	return env
}

func TestFilesReachThePlugin(t *testing.T) {
	ca, keks := certificate(t), kekLine("first")+kekLine("second")
	flags := []string{
		"--format=envelope", "--kek-file", must.TempFile(t, "\ufeff# {{ ours }}\r\n"+strings.ReplaceAll(keks, "\n", " \r\n")),
		"--ca-bundle", must.TempFile(t, "subject=CN = {{ corp }}\r\n"+strings.ReplaceAll(ca, "\n", "\r\n")),
	}
	for _, target := range podTargets {
		o := generate(t, target, "1.34", flags...)
		pod := o.pod()
		wantList(t, target, []string{o.onNode(render.KEKFile), o.daemon().KEKFile, o.onNode(render.CABundleFile), environment(pod)["AWS_CA_BUNDLE"]},
			keks, render.KEKPath, ca, render.CABundlePath)
		for i, path := range []string{render.CABundlePath, render.KEKPath} {
			if mount := pod.Spec.Containers[0].VolumeMounts[1+i]; mount.MountPath != path || !mount.ReadOnly || pod.Spec.Volumes[1+i].HostPath.Path != path {
				t.Errorf("%s: %s is mounted as %+v", target, path, mount)
			}
		}
		if findings, err := runCheck(t, o.dir); err != nil || len(findings) > 0 {
			t.Errorf("%s: %v %+v", target, err, findings)
		}
	}
	o := generate(t, "systemd", "1.34", flags...)
	must.Contain(t, o.file(render.UnitFile), "--kek-file="+render.KEKPath, "\nEnvironment=AWS_CA_BUNDLE="+render.CABundlePath+"\n")
	must.Contain(t, o.file(render.StepsFile), "place "+render.KEKFile+" "+render.KEKPath, "place "+render.CABundleFile)
}

func TestAProxyLetsMetadataPass(t *testing.T) {
	for _, flags := range [][]string{
		{"--env=HTTPS_PROXY=proxy:3128", "--env=HTTP_PROXY=proxy:3128"},
		{"--env=https_proxy=http://a:b@proxy:3128", "--env", " http_proxy = 'http://proxy:3128' ", "--env=no_proxy=.internal, 10.0.0.0/8"},
	} {
		o := generate(t, "pod", "1.34", flags...)
		for _, name := range []string{"HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"} {
			t.Setenv(name, environment(o.pod())[name])
			t.Setenv(strings.ToLower(name), environment(o.pod())[strings.ToLower(name)])
		}
		// This only chooses a proxy, and sends nothing.
		choose := httpproxy.FromEnvironment().ProxyFunc()
		for address, proxied := range map[string]bool{"https://kms.example.com": true, "http://169.254.169.254": false, "http://[fd00:ec2::254]": false} {
			if proxy := must.Get(choose(must.Get(url.Parse(address)))); (proxy != nil) != proxied {
				t.Errorf("%q: %s goes through %v", flags, address, proxy)
			}
		}
		if mode := must.Get(os.Stat(filepath.Join(o.dir, render.PodFile))).Mode(); strings.Contains(flags[0], "@") && mode != 0o600 {
			t.Errorf("the proxy's password is in a file of mode %v", mode)
		}
	}
}

func TestVariablesStayText(t *testing.T) {
	for seed := range 10 {
		value := "." + strings.ReplaceAll(awkward.Text.Example(seed), "\x00", "") + "."
		for _, target := range podTargets {
			wantList(t, target, []string{environment(generate(t, target, "1.34", "--env=A="+value).pod())["A"]}, value)
		}
		edited := from(t, "pod", withPlugin("v2"), "--env=A="+value).stage(1)
		wantList(t, "an edited pod", []string{environment(edited.pod())["A"]}, value)
	}
}

func TestSELinuxAndMemory(t *testing.T) {
	pod := generate(t, "kops", "1.34", "--selinux", "--cache-size=10240").pod()
	wantList(t, "the pod", []string{pod.Spec.SecurityContext.SELinuxOptions.Type, environment(pod)["GOMEMLIMIT"], pod.Spec.Containers[0].Resources.Requests.Memory().String()},
		"spc_t", "106MiB", "106Mi")
	unit := generate(t, "systemd", "1.34").file(render.UnitFile)
	if must.Contain(t, unit, "\nEnvironment=GOMEMLIMIT=96MiB\n", "\nMemoryLow=96M\n"); strings.Contains(unit, "MemoryMax") {
		t.Error("a hard limit could kill the plugin")
	}
	grown := from(t, "pod", readSite(t, generate(t, "pod", "1.34").dir), "--kubernetes-version=1.34", "--cache-size=10240").stage(1).pod()
	wantList(t, "a larger cache", []string{environment(grown)["GOMEMLIMIT"], grown.Spec.Containers[0].Resources.Requests.Memory().String()}, "106MiB", "106Mi")
}

func TestLivenessLeavesOutKMS(t *testing.T) {
	const path = "/livez?exclude=kms-providers&exclude=kms-provider-0"
	for _, target := range []string{"kubeadm", render.ClusterAPI} {
		o := generate(t, target, "1.28")
		server := decode[corev1.Pod](t, o.onNode(render.PatchFile)).Spec.Containers[0]
		must.Contain(t, server.LivenessProbe.HTTPGet.Path, path)
		must.Contain(t, server.StartupProbe.HTTPGet.Path, path)
	}
	must.Contain(t, generate(t, "kubeadm", "1.21").file(render.StepsFile), path)
	must.Contain(t, generate(t, "pod", "1.28").file(render.StepsFile), path)
	must.Contain(t, generate(t, "kops", "1.30").file(render.StepsFile), "makes the kubelet restart")
	for target, kubernetes := range map[string]string{"kubeadm": "1.29", "kops": "1.31"} {
		for name, content := range readSite(t, generate(t, target, kubernetes).dir) {
			if strings.Contains(content, "failing plugin") {
				t.Errorf("%s %s needs no exclusion, yet %s has one", target, kubernetes, name)
			}
		}
	}
}

func TestAnAliasPassesItsOwnAllowedKeys(t *testing.T) {
	allowed := generate(t, "pod", "1.34", "--key", "alias/k8s", "--key-arn", render.ExampleKey, "--allowed-keys", earlierKey).daemon().AllowedKeys
	if len(allowed) != 2 || allowed[1].String() != render.ExampleKey {
		t.Errorf("the plugin would refuse its own key: %v", allowed)
	}
}

func TestPolicyReadsWhatCameBefore(t *testing.T) {
	text := generate(t, "pod", "1.34", "--encryption-context=a=new", "--previous-key", otherRegion,
		"--previous-encryption-context=a=old", "--previous-encryption-context=").file(render.NodePolicyFile)
	got := map[string][]string{}
	for _, action := range []string{"kms:Encrypt", "kms:Decrypt"} {
		for _, key := range []string{render.ExampleKey, otherRegion, earlierKey} {
			for _, context := range []string{"a=new", "a=old", "", "a=other", "b=new"} {
				if allows(decodeJSON[render.Policy](t, text), action, key, context) {
					got[action+" "+key] = append(got[action+" "+key], context)
				}
			}
		}
	}
	all := []string{"a=new", "a=old", ""}
	if want := map[string][]string{"kms:Encrypt " + render.ExampleKey: {"a=new"}, "kms:Decrypt " + render.ExampleKey: all, "kms:Decrypt " + otherRegion: all}; !reflect.DeepEqual(got, want) {
		t.Errorf("the policy allows %q", got)
	}
}

func TestWhatCannotWorkIsRefused(t *testing.T) {
	const secret = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"
	ca := certificate(t)
	with := func(flags ...string) []string { return commandLine("pod", "1.34", flags...) }
	for want, args := range map[string][]string{
		"port 2384 is taken":          commandLine("kops", "1.34", "--health-port=2384"),
		"port 9100 is taken":          commandLine("terraform", "1.34", "--health-port=9100"),
		"needs a capability":          with("--health-port=80"),
		"no socket can be made":       with("--listen=/sys/kms/socket.sock"),
		"a key that AWS manages":      with("--key", "alias/aws/ebs", "--key-arn", render.ExampleKey),
		"would never be ready":        with("--key", "alias/k8s", "--key-arn", multiRegionKey, "--previous-key", replicaKey),
		"role is in another partitio": with("--role-arn=arn:aws-cn:iam::111122223333:role/kms"),
		"has KMS v1 turned off":       with("--kms-api=v1"),
		"is not a version of the KMS": with("--kms-api=2"),
		"NAME=VALUE":                  with("--env=c2VjcmV0"),
		"and give --profile":          with("--env=AWS_SECRET_ACCESS_KEY=c2VjcmV0"),
		"the pod does not mount":      with("--env=AWS_WEB_IDENTITY_TOKEN_FILE=/var/token"),
		"use --ca-bundle":             with("--env=AWS_CA_BUNDLE=/etc/ca.pem"),
		"is not a proxy's URL":        with("--env=HTTPS_PROXY=http://u:c2VjcmV0@<proxy>:port"),
		"give true or false":          with("--env=AWS_USE_FIPS_ENDPOINT=1"),
		"an endpoint of your own":     with("--env=AWS_USE_FIPS_ENDPOINT=true", "--kms-endpoint=https://kms.example.com"),
		"holds a private key":         with("--ca-bundle", must.TempFile(t, ca+secret)),
		"holds no PEM certificate":    with("--ca-bundle", must.TempFile(t, "")),
		"cut short":                   with("--ca-bundle", must.TempFile(t, ca+ca[:200])),
		"it holds no KEK":             with("--format=envelope", "--kek-file", must.TempFile(t, "# none\n")),
		"unknown flag: --selinux":     commandLine("systemd", "1.34", "--selinux"),
	} {
		if stdout, _, err := execute(args...); err == nil || stdout != "" || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "c2VjcmV0") {
			t.Errorf("%q: got the error %v, want %q", args, err, want)
		}
	}
}
