package generate

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// This file tests that a plan changes, drops and shows nothing beside what it was asked to.

const (
	pluginPath   = manifestPath + "kms.yaml"
	foreignRole  = "--role-arn=arn:aws:iam::444455556666:role/kms"
	twoSockets   = "--listen=/var/run/kmsplugin/socket.sock,/var/run/kmsplugin/second.sock"
	aliasKey     = "--key=alias/k8s"
	homeRegion   = "--region=eu-west-1"
	todaysKeyARN = "--current-key-arn=" + render.ExampleKey
)

func (s site) withEnv(variables string) site {
	return s.replacing(pluginPath, "    command:", "    env: ["+variables+"]\n    command:")
}

func bareID(arn string) string { return arn[strings.Index(arn, "/")+1:] }

func TestAChangeThatNoStageWouldFollowIsRefused(t *testing.T) {
	alias, placed := withPlugin("v2", aliasKey), withPlugin("v2", aliasKey, homeRegion)
	second := withPlugin("v2", ourKey+",alias/second", twoSockets, homeRegion)
	omitted := func(rules string) site {
		s := withPlugin("v2").with(configPath, configHeader+rules)
		delete(s, pluginPath)
		return s
	}
	for name, c := range map[string]struct {
		today site
		flags []string
		want  string
	}{
		"a variable in the context": {withPlugin("v2", "--encryption-context=cluster=$(C)").withEnv("{name: C, value: old}"), []string{"--env=C=new"}, "refers to $(C)"},
		"a variable in the key": {withPlugin("v2", "--key=$(K)").withEnv("{name: K, value: '" + render.ExampleKey + "'}"),
			[]string{"--env=K=" + earlierKey}, "refers to $(K)"},
		"a variable in a variable": {withPlugin("v2", "--encryption-context=a=$(B)").withEnv("{name: A, value: old}, {name: B, value: $(A)}"),
			[]string{"--env=A=new"}, "refers to $(A)"},
		"AWS_REGION":                {alias, []string{todaysKeyARN, "--env=AWS_REGION=us-east-1"}, "AWS_REGION could make alias/k8s"},
		"AWS_PROFILE":               {placed, []string{todaysKeyARN, "--env=AWS_PROFILE=other"}, "AWS_PROFILE could make alias/k8s"},
		"a first region":            {alias, []string{"--region=us-east-1", "--key-arn", otherRegion}, "add --current-key-arn"},
		"a replica's region":        {withPlugin("v2", "--key="+bareID(multiRegionKey)), []string{"--region=us-east-1", "--key-arn", replicaKey}, "add --current-key-arn"},
		"no more region":            {placed, []string{todaysKeyARN, "--region="}, "--region: it could make alias/k8s"},
		"another account's role":    {placed, []string{todaysKeyARN, foreignRole}, "in its own account"},
		"another socket's region":   {second, []string{"--key=alias/new", "--key-arn", otherRegion}, "--region: it could make alias/second"},
		"another socket's role":     {second, []string{foreignRole}, "--role-arn: it could make alias/second"},
		"an omitted plugin reads":   {omitted(rule("secrets", localProvider("aescbc"), kmsProvider("v2", "old"))), []string{ourImage, ourKey}, "already uses"},
		"an omitted plugin's rules": {omitted(rule("configmaps", kmsProvider("v2", "old"))), []string{ourImage, ourKey}, "already uses"},
	} {
		if _, err := tryFrom(t, "pod", c.today.write(t), c.flags...); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}

func TestAFirstRegionIsAMoveOnlyIfItDiffers(t *testing.T) {
	alias := withPlugin("v2", aliasKey)
	wantList(t, "stages", []string{
		from(t, "pod", alias, homeRegion, todaysKeyARN).outline(),
		from(t, "pod", alias.withEnv("{name: AWS_REGION, value: eu-west-1}"), homeRegion, "--key-arn", render.ExampleKey).outline(),
		from(t, "pod", alias, "--region=us-east-1", "--key-arn", otherRegion, todaysKeyARN).outline(),
	}, "write(plugin)", "write(plugin)", "read(plugin) prove write(plugin) rewrite prove forget(plugin)")
}

func TestAnotherSocketKeepsItsGrant(t *testing.T) {
	for _, second := range []string{render.ExampleKey, "alias/second"} {
		s := from(t, "terraform", withPlugin("v2", ourKey+","+second, twoSockets, homeRegion), "--key", otherRegion)
		if policy := decodeJSON[render.Policy](t, s.stage(3).file(render.NodePolicyFile)); !allows(policy, "kms:Encrypt", render.ExampleKey, "") || len(s.RetiredKeys) > 0 {
			t.Errorf("with %s the plan retires %q, and grants %+v", second, s.RetiredKeys, policy)
		}
	}
	today := readSite(t, from(t, "kops", withoutPlugin("kops", "1.34.3", ""), ourImage, ourKey).stage(3).dir).
		replacing("cluster.yaml", ourKey, ourKey+","+render.ExampleKey).replacing("cluster.yaml", ".sock\n", ".sock,@second\n")
	spec := decode[struct {
		APIVersion, Kind string
		Metadata         map[string]string
		Spec             kopsFields
	}](t, from(t, "kops", today, "--key", otherRegion).stage(3).file("cluster.yaml")).Spec
	must.Contain(t, spec.AdditionalPolicies["master"], render.ExampleKey, otherRegion)
}

func TestANewCallerGetsTheARNOfTodaysKey(t *testing.T) {
	for _, key := range []string{"alias/k8s", bareID(render.ExampleKey)} {
		today := withPlugin("v2", "--key="+key, homeRegion)
		for _, change := range [][]string{{"--key", otherAccount}, {ourKey, "--encryption-context=a=b"}} {
			s := from(t, "pod", today, append(change, todaysKeyARN, foreignRole)...)
			read, write := s.Stages[1].Plugin, s.Stages[2].Plugin
			wantList(t, "the read stage's key and key id", []string{s.stage(1).daemon().Keys[0].Name.String(), read.KeyID}, render.ExampleKey, render.ExampleKey)
			if write.KeyID == read.KeyID {
				t.Errorf("from %s with %q, what the read stage wrote does not turn stale", key, change)
			}
		}
	}
}

func TestEveryContainersCredentialsStayPrivate(t *testing.T) {
	const sidecars, others = "sidecar-credential", "second-credential"
	other := site{pluginPath: pluginPod(render.ExampleImage, "/aws-encryption-provider", ourKey, "--listen=/var/run/kmsplugin/second.sock", "--health-port=:8090")}.
		replacing(pluginPath, "{name: kms, namespace", "{name: second, namespace").replacing(pluginPath, "8080", "8090").
		withEnv("{name: AWS_SECRET_ACCESS_KEY, value: " + others + "}")
	today := withPlugin("v2").with(manifestPath+"second.yaml", other[pluginPath]).
		replacing(pluginPath, "  volumes:", "  - {name: logs, image: logs, env: [{name: AWS_SECRET_ACCESS_KEY, value: "+sidecars+"}]}\n  volumes:")
	s := from(t, "pod", today, "--key", earlierKey)
	for name, content := range readSite(t, s.dir) {
		holdsOne := strings.Contains(content, sidecars) || strings.Contains(content, others)
		if mode := must.Get(os.Stat(filepath.Join(s.dir, name))).Mode(); holdsOne && (mode != 0o600 || filepath.Dir(name) == ".") {
			t.Errorf("%s holds a credential, and has mode %v", name, mode)
		}
	}
	s.apply(today, 1)
	must.Contain(t, today[pluginPath]+s.stage(1).file("unchanged-second.yaml"), sidecars, others)
}

func TestKubeadmKeepsItsOtherDocuments(t *testing.T) {
	today := withoutPlugin("kubeadm", "1.34.3", "")
	documents := []string{
		"apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\nmaxPods: 50\n",
		"apiVersion: kubeadm.k8s.io/v1beta3\nkind: InitConfiguration\n",
		"apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmode: ipvs\n",
	}
	today["kubeadm.yaml"] = strings.Join(append(documents, today["kubeadm.yaml"]), "---\n")
	text := from(t, "kubeadm", today, ourImage, ourKey).stage(3).file("kubeadm.yaml")
	must.Contain(t, text, documents...)
	if strings.Count(text, "\nkind: ") != 4 {
		t.Errorf("want four documents:\n%s", text)
	}
}

func TestAHostPathStaysTextInTerraform(t *testing.T) {
	const dir = `/var/run/kmsplugin/a"${b}%{c}\é`
	today := withPlugin("v2", "--format=envelope", "--kek-file="+dir+"/keks").with(dir[1:]+"/keks", kekLine("old"))
	wantList(t, "the path", []string{from(t, "terraform", today, "--debug").stage(1).kops().FileAssets[0].Path}, dir+"/keks")
}
