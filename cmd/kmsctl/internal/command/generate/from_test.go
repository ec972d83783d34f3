package generate

import (
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	controlplanev1beta1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta1" //nolint:staticcheck // we still write it

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

const (
	ourImage    = "--image=" + render.ExampleImage
	ourKey      = "--key=" + render.ExampleKey
	plainReader = "{identity: {}}"
)

func (s site) with(name, content string) site {
	s = maps.Clone(s)
	s[name] = content
	return s
}

func (s site) replacing(name, old, replacement string) site {
	if !strings.Contains(s[name], old) {
		panic(old + " is not in " + name)
	}
	return s.with(name, strings.Replace(s[name], old, replacement, 1))
}

// sharingKEK is a node with the envelope and a shared KEK.
func sharingKEK() site {
	return withPlugin("v2", "--format=envelope", "--kek-file=/var/run/kmsplugin/keks").with("var/run/kmsplugin/keks", "# ours\r\n"+kekLine("old"))
}

func upstreamNode(flags ...string) site {
	command := append([]string{"/go-runner", "--log-file=/dev/null", "/aws-encryption-provider", "-region=eu-west-1"}, flags...)
	return withPlugin("v2").with(manifestPath+"kms.yaml", pluginPod(upstreamImage, command...))
}

func TestEachChangeGetsTheStagesItNeeds(t *testing.T) {
	const (
		first     = "read(plugin,server) write(server) rewrite prove forget(server)"
		inPlugin  = "write(plugin) rewrite"
		viaPlugin = "read(plugin) write(plugin) rewrite prove forget(plugin)"
	)
	recipients := "--recovery-recipients-file=" + must.TempFile(t, newIdentity(t).Recipient().String())
	newKEK := "--kek-file=" + must.TempFile(t, kekLine("new"))
	toUpstream := []string{"--to-upstream", "--image", upstreamImage}
	install, v2, v1 := []string{ourImage, ourKey}, withPlugin("v2"), withPlugin("v1")
	reloading := v1.replacing(manifestPath+"kube-apiserver.yaml", "    - --feature", "    - --encryption-provider-config-automatic-reload=true\n    - --feature")
	leftovers := v2.with(configPath, configHeader+rule("secrets", kmsProvider("v2", "old"), localProvider("aescbc"), plainReader))
	for name, c := range map[string]struct {
		today site
		flags []string
		want  string
	}{
		"nothing":                  {leftovers, install, ""},
		"no flags":                 {v1, nil, ""},
		"a setting":                {v2, []string{"--outage-grace=2h"}, "write(plugin)"},
		"plaintext":                {withoutPlugin("pod", "1.34.3", ""), install, first},
		"a local key":              {withoutPlugin("pod", "1.28.9", rule("secrets", localProvider("secretbox"))), install, first},
		"after a read stage":       {v2.with(configPath, configHeader+rule("secrets", plainReader, kmsProvider("v2", "old"))), nil, "write(server) rewrite prove forget(server)"},
		"what only reads":          {leftovers, []string{"--prune"}, "rewrite prove forget(server)"},
		"v1 to v2":                 {v1, []string{"--kms-api=v2"}, "read(server) write(server) rewrite prove forget(server)"},
		"v1 to v2 by the version":  {reloading, []string{"--kubernetes-version=1.34"}, "read(reload) write(reload) rewrite prove forget(server)"},
		"another key":              {v2, []string{"--key", earlierKey}, inPlugin},
		"another key on v1":        {v1, []string{"--key", earlierKey}, "read(server) write(plugin,server) rewrite prove forget(server)"},
		"a key that is not listed": {withPlugin("v2", "--allowed-keys="+render.ExampleKey), []string{"--key", earlierKey}, viaPlugin},
		"another region":           {v2, []string{"--key", otherRegion}, "read(plugin) prove write(plugin) rewrite prove forget(plugin)"},
		"another account's role":   {v2, []string{"--key", earlierKey, "--role-arn", role}, "prove read(plugin) write(plugin) rewrite"},
		"another context":          {v2, []string{"--encryption-context=a=b"}, viaPlugin},
		"the envelope on":          {v2, []string{"--format=envelope", newKEK}, inPlugin},
		"the envelope off":         {sharingKEK(), []string{"--format=direct"}, "write(plugin) rewrite forget(plugin)"},
		"a new KEK":                {sharingKEK(), []string{newKEK}, "read(plugin) write(plugin) rewrite forget(plugin)"},
		"recovery copies":          {v2, []string{recipients}, inPlugin},
		"from upstream":            {upstreamNode(ourKey), []string{ourImage}, "write(plugin)"},
		"upstream to the envelope": {upstreamNode(ourKey), []string{ourImage, "--format=envelope"}, "read(plugin) write(plugin) rewrite"},
		"to upstream":              {v2, toUpstream, "rewrite prove forget(plugin)"},
		"the envelope to upstream": {sharingKEK(), toUpstream, "write(plugin) rewrite prove forget(plugin)"},
	} {
		t.Run(name, func(t *testing.T) {
			s := from(t, "pod", c.today, c.flags...)
			if got := s.outline(); got != c.want {
				t.Fatalf("got %q, want %q", got, c.want)
			}
			// Another node has an address of its own, and other line ends.
			node := site{}
			for name, content := range c.today {
				node[name] = strings.NewReplacer("192.0.2.1", "192.0.2.2", "\r\n", "\r\n", "\n", "\r\n").Replace(content)
			}
			for n := 1; n < len(s.Stages); n++ {
				s.apply(node, n)
				for _, f := range s.Stages[n].Files() {
					if f.Name != "" && plan.Digest([]byte(s.stage(n).file(f.Name))) != plan.Digest([]byte(node[f.Path[1:]])) {
						t.Errorf("the node's %s is not that of stage %d", f.Path, n)
					}
				}
			}
			must.Contain(t, node[manifestPath+"kube-apiserver.yaml"], "--advertise-address=192.0.2.2 # this node's")
			if findings, err := runCheck(t, node.write(t)); err != nil {
				t.Errorf("check fails on the node: %+v", findings)
			}
		})
	}
}

func TestLocalKeysStayOnTheNode(t *testing.T) {
	const retired, credential = "b2xkIGtleSBpbiBhIGNvbW1lbnQgb2YgdGhlIGZpbGU=", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY"
	today := withPlugin("v1").with(configPath, configHeader+"# secret: "+retired+"\n"+
		rule("secrets", localProvider("aescbc"), kmsProvider("v1", "old"))+rule("configmaps", localProvider("aesgcm"), plainReader)).
		replacing(manifestPath+"kms.yaml", "    command:", "    env: [{name: AWS_SECRET_ACCESS_KEY, value: "+credential+"}]\n    command:")
	s := from(t, "pod", today, "--key", earlierKey)
	for name, content := range readSite(t, s.dir) {
		holdsOne := slices.ContainsFunc([]string{localKey, retired, credential}, func(secret string) bool { return strings.Contains(content, secret) })
		if mode := must.Get(os.Stat(filepath.Join(s.dir, name))).Mode(); holdsOne && (mode != 0o600 || filepath.Dir(name) == ".") {
			t.Errorf("%s holds a secret, and has mode %v", name, mode)
		}
	}
	node := maps.Clone(today)
	for n := 1; n < len(s.Stages); n++ {
		s.apply(node, n)
	}
	must.Contain(t, node[configPath], "aesgcm", localKey, "- configmaps", "identity")
	must.Contain(t, node[manifestPath+"kms.yaml"], credential)
	if strings.Contains(node[configPath], "aescbc") {
		t.Errorf("the old provider stays:\n%s", node[configPath])
	}

	config := s.Stages[1].APIServer.Files[0]
	other := []byte(strings.ReplaceAll(today[configPath], "key1", "key2"))
	if _, err := config.Render(other); err == nil || !config.Secret || s.Stages[0].APIServer.Files[0].Matches(other) {
		t.Errorf("a node with another local key passes: %v", err)
	}
}

func TestWhatIsNotMentionedStays(t *testing.T) {
	today := withPlugin("v1", "--qps-limit=5", "--role-arn="+role, "--role-session-name=$(NODE)", "--cache-size=9").
		replacing(manifestPath+"kms.yaml", "    command:", "    # why\n    env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}, {name: A, value: 'no'}]\n    command:").
		replacing(manifestPath+"kube-apiserver.yaml", "KMSv1=true", "A=false,KMSv1=true").
		with(configPath, configHeader+rule("events", plainReader)+rule("'*.apps'", kmsProvider("v1", "apps"))+
			rule("'*.*'", kmsProvider("v1", "old"), localProvider("secretbox"), plainReader))
	s := from(t, "pod", today, "--kms-api=v2", "--encryption-context=a=$b", "--cache-size=")
	last := s.stage(3)
	must.Contain(t, last.file(render.PodFile), "# why", "--role-session-name=$(NODE)", "fieldPath: spec.nodeName", "value: 'no'", "--qps-limit=5", "a=$$b", "name: kms,")
	must.Contain(t, last.file("kube-apiserver.yaml"), "- --feature-gates=A=false\n")
	must.Contain(t, last.file(render.ConfigFile), "timeout: 5s", localKey)
	must.Contain(t, string(must.Get(os.ReadFile(filepath.Join(s.dir, render.StepsFile)))), "--prune drops them: secretbox", "goes to /etc/kubernetes/manifests/kms.yaml")
	var rules []string
	for _, r := range s.Stages[3].Rules {
		rules = append(rules, fmt.Sprintf("%s %t %q %d", r.Resources, r.Affected, r.Providers[0].Name, len(r.Providers)))
	}
	wantList(t, "rules", rules, `[events] false "" 1`, `[*.apps] true "aws-kms-v2" 1`, `[*.*] true "aws-kms-v2-2" 2`)
	if slices.Contains(s.Stages[3].Plugin.Args, "--cache-size=9") {
		t.Error("an empty value has not removed the flag")
	}
}

func TestAnExemptionIsNotEncryptedWithSecrets(t *testing.T) {
	s := from(t, "pod", withoutPlugin("pod", "1.34.3", rule("events, secrets", plainReader)), ourImage, ourKey)
	if got := fmt.Sprint(s.Stages[3].Rules); !s.FirstEncryption || got != "[{[secrets] [{kms:v2 aws-kms-v2 "+render.ExampleKey+"}] true} {[events] [{identity  }] false}]" {
		t.Errorf("got %s", got)
	}
}

func TestCheckKnowsAReadStageFromAMistake(t *testing.T) {
	for _, target := range render.Targets {
		flags := []string{ourImage, ourKey, "--kubernetes-version=1.34"}
		dir := from(t, target.Name, withoutPlugin(target.Name, "1.34.3", ""), flags...).stage(1).dir
		if findings, _ := runCheck(t, dir); len(findings) != 1 || !strings.Contains(findings[0].Message, "read stage") {
			t.Errorf("%s: got %+v", target.Name, findings)
		}
		unmarked := readSite(t, dir)
		for name, content := range unmarked {
			unmarked[name] = strings.ReplaceAll(content, plan.ReadStageComment, "")
		}
		if findings, err := runCheck(t, unmarked.write(t)); err == nil || findings[0].ID != "identity-first" {
			t.Errorf("%s: identity first passes without the mark: %+v", target.Name, findings)
		}
	}
}

func TestKubeadmNode(t *testing.T) {
	today := site{
		manifestPath + "kube-apiserver.yaml": apiServerPod("1.28.9", "192.0.2.1", false) +
			"    env: [{name: https_proxy, value: 'http://proxy:3128'}]\n  securityContext: {runAsUser: 998, runAsGroup: 997, seLinuxOptions: {type: spc_t}}\n",
		"etc/kubernetes/tmp/kubeadm-backup-manifests/kube-apiserver.yaml": apiServerPod("1.24.0", "192.0.2.1", true),
	}
	s := from(t, "kubeadm", today, ourImage, ourKey)
	stage, edit := s.stage(1), s.Stages[1].APIServer.Files[1].Edit
	must.Contain(t, stage.file(render.PodFile), "--socket-group=997", "spc_t", "http://proxy:3128", "169.254.169.254")
	must.Contain(t, stage.file("kubeadm.yaml"), "encryption-provider-config: /etc/kubernetes/kms/encryption-config.yaml")
	server := decode[corev1.Pod](t, stage.file("kube-apiserver.yaml")).Spec.Containers[0]
	must.Contain(t, server.LivenessProbe.HTTPGet.Path, "/livez?exclude=kms-providers&exclude=kms-provider-0")
	if config := s.Stages[1].APIServer.Files[0]; config.Mode != "0640" || config.Group != "997" || !edit.Kubeadm || s.Kubernetes != "1.28.9" {
		t.Errorf("got %+v and %+v on %s", config, edit, s.Kubernetes)
	}

	const stored = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\napiServer: {}\n"
	once := must.Get(edit.ClusterConfiguration([]byte(stored)))
	must.Contain(t, once, "- name: encryption-provider-config\n", "hostPath: /var/run/kmsplugin")
	wantList(t, "a second edit", []string{must.Get(edit.ClusterConfiguration([]byte(once)))}, once)
	gated := stored[:len(stored)-3] + "{extraArgs: [{name: feature-gates, value: KMSv1=true}]}\n"
	if left := must.Get(plan.Edit{DropKMSv1Gate: true}.ClusterConfiguration([]byte(gated))); strings.Contains(left, "feature-gates") {
		t.Errorf("the gate stays in %s", left)
	}
}

func TestPackagedUnit(t *testing.T) {
	const own = "etc/systemd/system/" + render.UnitFile
	today := withoutPlugin("systemd", "", rule("secrets", kmsProvider("v1", "old"))).
		replacing("etc/systemd/system/kube-apiserver.service", "--v=2", "--feature-gates=KMSv1=true").
		with("usr/lib/systemd/system/"+render.UnitFile, string(must.Get(os.ReadFile("../../../../../packaging/systemd/"+render.UnitFile)))).
		with("etc/default/aws-encryption-provider", "ARGS=\"--key "+render.ExampleKey+" --debug\"\n")
	s := from(t, "systemd", today, "--kubernetes-version=1.34", "--encryption-context=a=100%", "--env=AWS_USE_FIPS_ENDPOINT=true")
	node := maps.Clone(today)
	for n := 1; n <= 3; n++ {
		s.apply(node, n)
	}
	must.Contain(t, node[own], "ExecStart=/usr/bin/aws-encryption-provider \\\n", "--debug=true", `"--encryption-context=a=100%%"`, "Environment=AWS_USE_FIPS_ENDPOINT=true", "LimitCORE=0")
	if unit := node["etc/systemd/system/kube-apiserver.service"]; strings.Contains(unit, "KMSv1") || s.Stages[3].APIServer.Unit != "kube-apiserver.service" {
		t.Errorf("the gate stays in %s", unit)
	}
	back := from(t, "systemd", node, "--kubernetes-version=1.34", "--to-upstream", "--binary", upstreamBinary)
	must.Contain(t, back.stage(len(back.Stages)-1).file(render.UnitFile), "Type=simple", "ExecStart="+upstreamBinary, "--region=eu-west-1", "--health-port=:8080")
}

func TestKopsCluster(t *testing.T) {
	today := withoutPlugin("kops", "1.34.3", "")
	today["cluster.yaml"] += "  egressProxy: {httpProxy: {host: proxy.example.com, port: 3128}, excludes: '10.0.0.0/8,.internal'}\n  containerd: {selinuxEnabled: true}\n"
	s := from(t, "kops", today, ourImage, ourKey)
	must.Contain(t, s.stage(3).file("cluster.yaml"), "name: prod.example.com", "s3:GetObject", "encryptionConfig: true", "type: spc_t",
		"http://proxy.example.com:3128", "10.0.0.0/8,.internal,169.254.169.254,fd00:ec2::254")
	if a, b := s.Stages[2].Plugin.Revision, s.Stages[3].Plugin.Revision; a == b || !s.ReplacesNodes || len(s.Stages[2].Files()) > 0 {
		t.Errorf("kops would see nothing to roll: %+v", s.Stages[2:])
	}

	moved := from(t, "kops", readSite(t, s.stage(3).dir), "--key", otherRegion)
	must.Contain(t, moved.stage(1).file("cluster.yaml"), "s3:GetObject", render.ExampleKey, otherRegion)
	must.Contain(t, moved.stage(3).file("cluster.yaml"), "s3:GetObject", render.ExampleKey)
	if narrow := moved.file(plan.NarrowPolicyFile); strings.Contains(narrow, render.ExampleKey) || !strings.Contains(narrow, otherRegion) {
		t.Errorf("the narrow policy keeps the old key, or lacks the new:\n%s", narrow)
	}
	wantList(t, "retired keys", moved.RetiredKeys, render.ExampleKey)
}

func TestControlPlaneWithItsConfigurationInASecret(t *testing.T) {
	config := configHeader + rule("secrets", localProvider("aescbc"))
	today := withoutPlugin(render.ClusterAPI, "1.22.4", rule("secrets", plainReader))
	before, _, _ := strings.Cut(today["cluster.yaml"], "      content:")
	today["cluster.yaml"] = before + "      contentFrom: {secret: {name: enc, key: config}}\n---\napiVersion: v1\nkind: Secret\nmetadata: {name: enc}\n" +
		"data: {config: " + base64.StdEncoding.EncodeToString([]byte(config)) + "}\n"
	s := from(t, render.ClusterAPI, today, ourImage, ourKey)
	secretText, planeText, _ := strings.Cut(s.stage(2).file("control-plane.yaml"), "\n---\n")
	secret, plane := decode[corev1.Secret](t, secretText), decode[controlplanev1beta1.KubeadmControlPlane](t, planeText)
	spec := plane.Spec.KubeadmConfigSpec
	wantList(t, "the Secret", []string{spec.Files[0].ContentFrom.Secret.Name, secret.Namespace, string(secret.Data["config"]), plane.ResourceVersion},
		secret.Name, "clusters", s.stage(2).file(render.ConfigFile), "")
	wantList(t, "preflight", spec.JoinConfiguration.NodeRegistration.IgnorePreflightErrors, "DirAvailable--etc-kubernetes-manifests")
	must.Contain(t, planeText, "path: "+spec.JoinConfiguration.Patches.Directory+"/"+render.PatchFile, "exclude=kms-provider-0", "replicas: 3")
	if secret.Name == "enc" || strings.Contains(planeText, localKey) || strings.Contains(s.stage(1).file("control-plane.yaml"), secret.Name) {
		t.Errorf("the stage changes a Secret that machines of another stage use, or shows its key:\n%s", planeText)
	}
}

func TestSeveralSockets(t *testing.T) {
	today := withPlugin("v2", "--key="+earlierKey+","+render.ExampleKey, "--listen=/var/run/kmsplugin/old.sock,/var/run/kmsplugin/socket.sock")
	second := strings.Replace(kmsProvider("v2", "older"), "socket.sock", "old.sock", 1)
	s := from(t, "pod", today.with(configPath, configHeader+rule("secrets", kmsProvider("v2", "old"), second)), "--key", otherRegion, "--encryption-context=a=b")
	keys := s.stage(3).daemon().Keys
	if got := fmt.Sprint(keys[0].Name, keys[0].Context, keys[1].Name, keys[1].Context); got != earlierKey+" map[] "+otherRegion+" map[a:b]" {
		t.Errorf("got %s", got)
	}
	both := today.with(configPath, configHeader+rule("secrets", kmsProvider("v2", "old"))+rule("configmaps", second))
	for _, rule := range from(t, "pod", both, "--format=envelope").Stages[1].Rules {
		if !rule.Affected {
			t.Errorf("%s are not rewritten in the new format", rule.Resources)
		}
	}
}

func TestPlansThatAreRefused(t *testing.T) {
	v2, plugin, server := withPlugin("v2"), manifestPath+"kms.yaml", manifestPath+"kube-apiserver.yaml"
	without := func(s site, name string) site {
		s = maps.Clone(s)
		delete(s, name)
		return s
	}
	alias := withPlugin("v2", "--key=alias/k8s", "--region=eu-west-1")
	second := func(s site) site { // node
		both := maps.Clone(v2)
		for name, content := range s {
			both["node-2/"+name] = content
		}
		return both
	}
	for want, c := range map[string]struct {
		today site
		flags []string
	}{
		"names neither":                           {site{plugin: v2[plugin]}, nil},
		"which is not among the files":            {without(v2, configPath), nil},
		"no plugin among the files listens":       {without(v2, plugin), []string{ourImage, ourKey}},
		"/var/run/kmsplugin/keks, which is not":   {without(sharingKEK(), "var/run/kmsplugin/keks"), nil},
		"has no --encryption-provider-config":     {v2.with(server, apiServerPod("1.34.3", "192.0.2.1", false)), nil},
		"a plan needs all of today's files":       {v2.with(configPath, "resources: [\n"), nil},
		"the kubelet may run either":              {v2.with(plugin+".bak", v2[plugin]), nil},
		"run the plugin differently":              {second(withPlugin("v2", "--debug")), nil},
		"EncryptionConfigurations":                {second(v2.replacing(configPath, "old", "other")), nil},
		"not the manifest of a static pod":        {v2.replacing(plugin, "{name: kms,", "{annotations: {kubernetes.io/config.mirror: a}, name: kms,"), nil},
		"first make the plugin itself":            {v2.with(plugin, pluginPod(render.ExampleImage, "sh", "-c", "/aws-encryption-provider "+ourKey)), []string{"--debug"}},
		"first correct the plugin's flags":        {withPlugin("v2", "--fromat=envelope"), nil},
		"use the target kops":                     {withoutPlugin("kops", "1.34.3", ""), nil},
		"use the target cluster-api":              {withoutPlugin(render.ClusterAPI, "1.34.3", ""), nil},
		"--key: no key is given":                  {withoutPlugin("pod", "1.34.3", ""), []string{ourImage}},
		"--listen: it differs from today's":       {v2, []string{"--listen=/run/other/socket.sock"}},
		"add --current-key-arn":                   {alias, []string{"--key", otherRegion}},
		"is not alias/k8s in eu-west-1":           {alias, []string{"--key", earlierKey, "--current-key-arn", otherRegion}},
		"a plan cannot move an alias":             {alias, []string{"--key-arn", earlierKey, "--current-key-arn", render.ExampleKey}},
		"another partition":                       {v2, []string{"--key", strings.Replace(otherRegion, "aws:kms:us-east", "aws-cn:kms:cn-north", 1)}},
		"the move needs two":                      {withPlugin("v2", "--kms-endpoint=https://kms.eu-west-1.example.com"), []string{"--key", otherRegion}},
		"make one with 'kmsctl kek'":              {sharingKEK(), []string{"--encryption-context=a=b"}},
		"add --kms-api v2":                        {withPlugin("v1"), []string{"--recovery-recipients-file", must.TempFile(t, newIdentity(t).Recipient().String())}},
		"feature gate KMSv1":                      {v2, []string{"--kms-api=v1"}},
		"KMS v2 needs Kubernetes 1.27":            {withPlugin("v1"), []string{"--kms-api=v2", "--kubernetes-version=1.26"}},
		"first join them with commas":             {upstreamNode(ourKey, "--encryption-context=a=1", "--encryption-context=b=2"), []string{ourImage}},
		"name that project's build":               {v2, []string{"--to-upstream"}},
		"add --role-arn= to drop it":              {withPlugin("v2", "--role-arn="+role), []string{"--to-upstream", "--image", upstreamImage}},
		"--format: kubernetes-sigs/aws-encryptio": {v2, []string{"--to-upstream", "--image", upstreamImage, "--format=envelope"}},
	} {
		if _, err := tryFrom(t, "pod", c.today.write(t), c.flags...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}

func TestAPlanIsNotMixedWithAnother(t *testing.T) {
	today := withPlugin("v1").write(t)
	s := must.Get(tryFrom(t, "pod", today, "--kms-api=v2"))
	for want, args := range map[string][]string{
		"already holds a plan": {"--from", today, "--out", s.dir},
		"lies apart":           {"--from", s.stage(3).dir, "--out", s.dir, "--force"},
		"with --out":           {"--from", today},
		"with --from":          {"--prune"},
	} {
		if _, _, err := execute(append([]string{"pod"}, args...)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
	must.Do(t, os.WriteFile(filepath.Join(s.stage(2).dir, render.ConfigFile), []byte(s.stage(3).file(render.ConfigFile)), 0o600))
	if _, err := plan.Load(s.dir); err == nil || !strings.Contains(err.Error(), "was changed") {
		t.Errorf("an edited stage gives %v", err)
	}

	stdout, _, err := execute("pod", "--from", filepath.Join(today, manifestPath), filepath.Join(today, configPath), "--out", s.dir, "--force")
	must.Do(t, err)
	must.Contain(t, stdout, "Nothing to change")
	wantList(t, "files", slices.Sorted(maps.Keys(readSite(t, s.dir))), render.StepsFile, plan.PlanFile)
}

func TestUnderscoresInTheFlagsOfKubeAPIServer(t *testing.T) {
	const manifest = manifestPath + "kube-apiserver.yaml"
	node := withPlugin("v1").replacing(manifest, "encryption-provider-config", "encryption_provider_config").replacing(manifest, "feature-gates", "feature_gates")
	s := from(t, "pod", node, "--kms-api=v2")
	for n := 1; n <= 3; n++ {
		s.apply(node, n)
	}
	if text := node[manifest]; s.FirstEncryption || strings.Contains(text, "gates") || strings.Contains(text, "provider-config") {
		t.Errorf("the plan has missed a flag of:\n%s", text)
	}
	for schema, args := range map[string]string{"v1beta3": "{feature_gates: KMSv1=true}", "v1beta4": "[{name: feature_gates, value: KMSv1=true}]"} {
		cluster := "{apiVersion: kubeadm.k8s.io/" + schema + ", kind: ClusterConfiguration, apiServer: {extraArgs: " + args + "}}"
		if edited := must.Get(plan.Edit{DropKMSv1Gate: true}.ClusterConfiguration([]byte(cluster))); strings.Contains(edited, "gates") {
			t.Errorf("the gate stays in %s", edited)
		}
	}
}

// Each of these rules reads more, or less, than it seems to, so a stage would drop something unproven.
func TestRulesThatAPlanWouldMisreadAreRefused(t *testing.T) {
	v1 := withPlugin("v1")
	namesake := strings.Replace(kmsProvider("v1", "old"), "socket.sock", "other.sock", 1)
	secrets := rule("secrets", kmsProvider("v1", "old"))
	old := v1.replacing(manifestPath+"kube-apiserver.yaml", "v1.34.3", "v1.25.3").replacing(manifestPath+"kube-apiserver.yaml", "KMSv1", "A")
	for name, c := range map[string]struct {
		today      site
		flag, want string
	}{
		"two providers of one name": {v1.with(configPath, configHeader+rule("secrets", kmsProvider("v1", "old"), namesake)), "--outage-grace=2h", "twice"},
		"two local keys of one name": {v1.with(configPath, configHeader+secrets+rule("configmaps", localProvider("aescbc"),
			strings.Replace(localProvider("aescbc"), "dGhp", "VGhp", 1))), "--kms-api=v2", "twice"},
		"a resource in two rules": {v1.with(configPath, configHeader+rule("configmaps.", localProvider("aescbc"))+
			rule("secrets, configmaps", kmsProvider("v1", "old"), plainReader)), "--kms-api=v2", "configmaps is in two rules"},
		"an ignored wildcard": {old.with(configPath, configHeader+rule("'*.*'", localProvider("aescbc"))+secrets), "--key=" + earlierKey, "matches nothing"},
		"an ignored resource": {old.with(configPath, configHeader+rule("secrets, widgets.example.org", kmsProvider("v1", "old"))), "--key=" + earlierKey, "custom resources"},
	} {
		if _, err := tryFrom(t, "pod", c.today.write(t), c.flag); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
}
