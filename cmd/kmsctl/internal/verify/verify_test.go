package verify_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/verify"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/testing/must"
)

// The files of a stage.
const (
	pod          = "aws-encryption-provider.yaml"
	unit         = "aws-encryption-provider.service"
	config       = "encryption-config.yaml"
	policy       = "iam-policy.json"
	rolePolicy   = "role-policy.json"
	server       = "kube-apiserver"
	controlFile  = "control-plane.yaml"
	clusterFile  = "cluster.yaml"
	installFlags = "--key " + keyA + " --image " + newImage
)

var (
	firstEncryption = request{unencrypted, installFlags}
	fromLocalKey    = request{withRules(rule("secrets", aescbc) + rule("configmaps", aescbc, identity)), installFlags}
	rootless        = request{unencrypted.replacing(serverFile, "  containers:", "  securityContext: {runAsUser: 900, runAsGroup: 900}\n  containers:"), installFlags}
	newKeyV1        = request{oneSocket("v1"), "--key " + keyB}
	newKeyV2        = request{oneSocket("v2", "--allowed-keys="+keyA), "--key " + keyB}
	newRegion       = request{oneSocket("v2"), "--key " + keyAbroad}
	newContext      = request{oneSocket("v2", "--encryption-context=a=1"), "--encryption-context a=2"}
	newRole         = request{oneSocket("v2"), "--key " + keyB + " --role-arn " + role}
	newImageOnly    = request{oneSocket("v2"), "--image " + newImage}
	newBinary       = request{services, "--kubernetes-version 1.34 --binary /usr/bin/aws-encryption-provider"}
	toV2            = request{oneSocket("v1"), "--kms-api v2"}
	toUpstream      = request{oneSocket("v2", "--format=envelope"), "--to-upstream --image example.org/upstream:1"}
	unitToUpstream  = request{
		services.replacing("etc/systemd/system/kube-apiserver.service", "User=kube\n", "").replacing("etc/systemd/system/kms.service", " --socket-group=kube", ""),
		"--kubernetes-version 1.34 --to-upstream --binary /opt/upstream/aws-encryption-provider",
	}
	besideSecond   = request{twoSockets("v1", keyA, keyB, "--previous-key="+keyAbroad), "--key " + keyC}
	besideReplicas = request{twoSockets("v2", multiA, multiB, "--replica-regions=us-east-1"), "--key " + multiC}
	besideReadOnly = request{
		withPlugin(rule("secrets", kms("v2", "old", "a"))+rule("configmaps", aescbc, identity), "--key="+keyA, "--listen=/run/kms/a.sock"), "--key " + keyB,
	}
	moreResources = request{oneSocket("v2"), "--resources configmaps,*.apps"}
	everything    = request{oneSocket("v2"), "--resources *.*"}
	off           = request{twoSockets("v2", keyA, keyB), "--off"}
	someOff       = request{withPlugin(rule("secrets, configmaps", kms("v2", "old", "a")), "--key="+keyA, "--listen=/run/kms/a.sock"), "--off --resources configmaps"}
	onKops        = request{kops, installFlags}
	onClusterAPI  = request{controlPlane("v1.34.3"), installFlags}
	onOldRelease  = request{controlPlane("v1.26.5"), installFlags}
)

var requests = map[string]request{
	"first encryption": firstEncryption, "from a local key": fromLocalKey, "rootless": rootless, "new key on v1": newKeyV1, "new key on v2": newKeyV2,
	"new region": newRegion, "new context": newContext, "new role": newRole, "new image": newImageOnly, "new binary": newBinary, "to v2": toV2,
	"to upstream": toUpstream, "unit to upstream": unitToUpstream, "beside a second socket": besideSecond, "beside replicas": besideReplicas,
	"beside a local key": besideReadOnly, "more resources": moreResources, "everything": everything, "off": off, "some off": someOff,
	"kops": onKops, "Cluster API": onClusterAPI, "an old release": onOldRelease,
}

// A right plan passes, also once the tests' own description of it has replaced the planner's, and without its folder of today.
func TestRightPlansPass(t *testing.T) {
	for name, r := range requests {
		t.Run(name, func(t *testing.T) {
			d := r.plan(t)
			for i := range d.Stages[1:] {
				d.describe(&d.Stages[i+1])
			}
			must.Do(t, d.verify())
			d.Stages[0].Dir = ""
			must.Do(t, d.verify())
		})
	}
}

// The plan in testdata, from a local key to KMS, is as the first release wrote it.
func TestPlanOfTheFirstRelease(t *testing.T) {
	const dir = "testdata/first-release"
	p, err := verify.Folder(dir)
	must.Do(t, err)

	p.Stages[2].Rewrite = false
	err = verify.Plan(p, func(name string) ([]byte, error) { return os.ReadFile(filepath.Join(dir, name)) })
	must.Contain(t, fmt.Sprint(err), `secrets may still be stored under the aescbc key "first"`)
}

func mustRefuse(t *testing.T, d *draft, reason string) {
	t.Helper()
	var faults verify.Faults
	if err := d.verify(); !errors.As(err, &faults) || !strings.Contains(strings.Join(faults, "\n"), reason) {
		t.Errorf("got %v, want a fault with %q", err, reason)
	}
	if strings.Contains(strings.Join(faults, "\n"), localKey) {
		t.Errorf("a fault quotes a key: %v", faults)
	}
}

// In every plan, each read stage, rewrite and line of the list of changes is one that verify misses if it is left out.
func TestNothingMayBeLeftOut(t *testing.T) {
	for name, r := range requests {
		t.Run(name, func(t *testing.T) {
			right := r.plan(t)
			mutant := func() *draft {
				return &draft{Plan: must.Get(plan.Parse([]byte(right.files[plan.PlanFile]))), t: t, files: right.files}
			}
			d := mutant()
			d.Changes = nil
			mustRefuse(t, d, "the list of changes does not say so")

			if right.Stages[1].Purpose == plan.Read {
				d = mutant()
				d.remove(plan.Read)
				mustRefuse(t, d, "cannot read that")
			}
			if last := right.Stages[len(right.Stages)-1].Purpose; last != plan.Forget && last != plan.Remove || name == "unit to upstream" {
				return // it stops reading nothing that its files name
			}
			d = mutant()
			for i := range d.Stages {
				d.Stages[i].Rewrite = false
			}
			mustRefuse(t, d, "no rewrite before")
			d = mutant()
			for _, s := range d.Stages {
				for i := range s.Rules {
					s.Rules[i].Affected = false
				}
			}
			mustRefuse(t, d, "no rewrite before")
		})
	}
}

type mutant struct {
	mistake string
	request request
	make    func(d *draft)
	reason  string
}

func replacing(part, old, replacement string, purposes ...plan.Purpose) func(*draft) {
	return func(d *draft) { d.replace(part, old, replacement, purposes...) }
}

func catchAll(t *testing.T, mutants []mutant) {
	for _, m := range mutants {
		t.Run(m.mistake, func(t *testing.T) {
			d := m.request.plan(t)
			m.make(d)
			mustRefuse(t, d, m.reason)
		})
	}
}

func TestPlannerThatLetsNodesMisreadEachOther(t *testing.T) {
	catchAll(t, []mutant{
		{"writes before every server has the provider", firstEncryption, func(d *draft) { d.take(config, plan.Read, plan.Write) }, "it lacks that provider"},
		{"does not teach the new region", newRegion, replacing(pod, "--previous-key="+keyAbroad, "--debug", plan.Read), "do not admit that key"},
		{"does not teach the new context", newContext, replacing(pod, "--previous-encryption-context=a=2", "--debug", plan.Read), "lack that context"},
		{"does not allow the new key", newKeyV2, replacing(pod, keyB, keyA, plan.Read), "do not admit that key"},
		{"grants the new key a stage late", newRegion, replacing(policy, keyAbroad, keyC, plan.Write), "does not grant kms:Encrypt"},
		{"grants another context", newContext, replacing(policy, `"2"`, `"3"`), "for that context"},
		{"forgets the envelope's pair", toUpstream, func(d *draft) {
			d.replace(policy, `"Effect": "Allow",`, `"Effect": "Allow", "Condition": {"ForAllValues:StringEquals": {"kms:EncryptionContextKeys": []}},`)
		}, "for that context"},
		{"grants no replica", besideReplicas, replacing(policy, "us-east-1", "eu-west-1"), "kms:Encrypt on arn:aws:kms:us-east-1"},
		{"grants the role nothing", newRole, replacing(rolePolicy, keyB, keyC), "role-policy.json does not grant"},
		{"does not let the nodes assume the role", newRole, replacing(policy, "sts:AssumeRole", "sts:TagSession"), "does not let the nodes assume"},
		{"leads a provider to the other socket", request{twoSockets("v2", keyA, keyAbroad), "--image " + newImage}, replacing(config, "b.sock", "a.sock"), "do not admit that key"},
		{"leads a provider nowhere", firstEncryption, replacing(config, "socket.sock", "other.sock"), "where none of its plugins listens"},
	})
}

func TestPlannerThatForgetsTooEarly(t *testing.T) {
	catchAll(t, []mutant{
		{"drops plaintext as it begins to write", firstEncryption, func(d *draft) { d.take(config, plan.Write, plan.Forget) }, "may still be stored as plaintext"},
		{"rewrites before it writes the new", fromLocalKey, func(d *draft) { d.stage(plan.Read).Rewrite, d.stage(plan.Write).Rewrite = true, false }, `the aescbc key "first"`},
		{"drops the old region as it begins to write", newRegion, func(d *draft) { d.take(pod, plan.Write, plan.Forget) }, "do not admit that key"},
		{"keeps the name of a v1 provider", request{oneSocket("v1"), "--key " + keyAbroad}, func(d *draft) {
			for _, purpose := range []plan.Purpose{plan.Read, plan.Write, plan.Forget} {
				d.take(config, purpose, plan.Today)
			}
		}, "no rewrite before stage 3"},
		{"keeps the key id under a new context", newContext, replacing(pod, "--key-id-suffix=", "--role-external-id="), `with the context "a=1", since no rewrite`},
		{"does not rewrite where the old key still reads", request{oneSocket("v2"), "--key " + keyB}, func(d *draft) { d.stage(plan.Write).Rewrite = false }, "no rewrite moves"},
		{"keeps a v1 name where the old key still reads", newKeyV1, func(d *draft) {
			for _, s := range d.Stages[1:] {
				d.take(config, s.Purpose, plan.Today)
			}
		}, "no rewrite moves"},
		{"renames a provider", newImageOnly, replacing(config, "name: old", "name: new"), "it lacks that provider"},
		{"makes a v1 provider v2 in place", toV2, replacing(config, "apiVersion: v1", "apiVersion: v2"), `the KMS v1 provider "old"`},
		{"changes a local key", besideReadOnly, replacing(config, localKey, strings.ToUpper(localKey)), "it lacks that key"},
		{"drops another rule's local key", besideReadOnly, replacing(config, "name: first", "name: second"), "configmaps may still be stored"},
		{"takes the earlier key from another socket", besideSecond, replacing(pod, "--previous-key="+keyAbroad, "--debug"), "configmaps may still be stored"},
		{"takes a grant from another socket", besideSecond, replacing(policy, keyAbroad, keyA, plan.Forget), "does not grant kms:Decrypt on " + keyAbroad},
		{"offers a policy without another socket's key", besideSecond, func(d *draft) {
			d.files[plan.NarrowPolicyFile] = strings.ReplaceAll(d.files["stage-1/"+policy], keyB, keyC)
		}, plan.NarrowPolicyFile + " does not grant"},
		{"goes back to upstream with the envelope stored", toUpstream, func(d *draft) { d.stage(plan.Write).Rewrite = false }, "does not read the envelope format"},
		{"removes the plugin that a rule still uses", off, func(d *draft) {
			for _, s := range d.Stages {
				s.Rules[1].Affected = false
			}
		}, "configmaps may still be stored"},
	})
}

func TestPlannerThatDoesNotSay(t *testing.T) {
	catchAll(t, []mutant{
		{"decrypts unasked", off, func(d *draft) { d.Decrypts = nil }, "writes secrets as plaintext"},
		{"decrypts more than was asked", off, func(d *draft) { d.Decrypts = []string{"configmaps"} }, "writes secrets as plaintext"},
		{"rewrites a rule that has identity first", request{
			withPlugin(rule("secrets", kms("v2", "old", "a"))+rule("configmaps", identity, aescbc), "--key="+keyA, "--listen=/run/kms/a.sock"), "--key " + keyB,
		}, func(d *draft) { d.stage(plan.Write).Rules[1].Affected = true }, "rewrites configmaps as plaintext"},
		{"leaves a resource out of its rule", besideReadOnly, replacing(config, "configmaps", "pods"), "writes configmaps as plaintext"},
		{"encrypts another resource", moreResources, replacing(config, "*.apps", "*.batch"), "*.batch get a new writer"},
		{"admits plaintext", newImageOnly, func(d *draft) {
			d.files["stage-1/"+config] += rule("secrets", identity)
			d.describe(&d.Stages[1])
		}, "secrets gain identity"},
		{"changes a timeout", newImageOnly, replacing(config, "5s", "3s"), "the timeout of"},
		{"does not name the key", newKeyV1, func(d *draft) { d.unsay(keyB) }, "the key becomes"},
		{"does not name the role", newRole, func(d *draft) { d.unsay("--role-arn") }, "--role-arn changes"},
		{"does not name the removal", off, func(d *draft) { d.unsay("remove") }, "is removed"},
		{"drops a flag", newKeyV2, replacing(pod, "--cache-size=5", "--debug=false"), "--cache-size changes"},
		{"drops a flag on the way", newKeyV2, replacing(pod, "--cache-size=5", "--debug=false", plan.Write), "--cache-size changes in stage 2"},
		{"changes the image", newKeyV2, replacing(pod, oldImage, newImage), "the plugin becomes"},
		{"adds a variable", newKeyV2, replacing(pod, "    livenessProbe:", "    env: [{name: HTTPS_PROXY, value: proxy}]\n    livenessProbe:"), "variable HTTPS_PROXY"},
		{"drops a field of the pod", newKeyV2, replacing(pod, "  priorityClassName: system-node-critical\n", ""), "spec.priorityClassName"},
		{"drops a setting of the unit", newBinary, replacing(unit, "Restart=always\n", ""), "Restart"},
		{"changes another socket's key", besideSecond, replacing(pod, "--key="+keyB, "--key="+keyA), "b.sock gets another key"},
		{"takes another socket's replicas", besideReplicas, func(d *draft) {
			d.replace(pod, "--replica-regions=us-east-1", "--debug=false")
			d.Changes = append(d.Changes, "--replica-regions")
		}, "b.sock loses its failover"},
		{"changes the kops Cluster", onKops, replacing(clusterFile, "10.0.0.0/16", "10.1.0.0/16"), "spec.networkCIDR"},
		{"changes another of the machines' files", onClusterAPI, replacing(controlFile, "welcome", "goodbye"), "files[/etc/motd].content"},
	})
}

func TestPlannerWhoseStagesDoNotRun(t *testing.T) {
	catchAll(t, []mutant{
		{"keeps a command that the image lacks", newImageOnly, replacing(pod, "- /aws-enc", "- /usr/local/bin/aws-enc"), "image has only"},
		{"keeps a probe that needs a shell", newImageOnly, replacing(pod, "httpGet: {path: /livez, port: 8083}", "exec: {command: [sh]}"), "runs sh"},
		{"probes another port", newKeyV2, replacing(pod, "port: 8083", "port: 8084"), "calls port 8084"},
		{"gives upstream a flag of ours", toUpstream, replacing(pod, "- --health-port=:8083", "- --health-port=:8083\n    - --cache-size=5", plan.Forget), "gives --cache-size"},
		{"asks upstream for /readyz", toUpstream, replacing(pod, "/livez", "/readyz", plan.Forget), "asks for /readyz"},
		{"waits for upstream to notify", unitToUpstream, replacing(unit, "Type=simple", "Type=notify"), "Type=notify"},
		{"locks a pod out of the socket", rootless, replacing(pod, "--socket-group=900", "--debug"), "may not open a socket"},
		{"locks a service out of the socket", newBinary, replacing(unit, "--socket-group=kube", "--debug"), "may not open a socket"},
		{"guesses kube-apiserver's group", rootless, func(d *draft) {
			d.replace(server, ", runAsGroup: 900", "")
			d.replace(pod, "--socket-group=900", "--socket-group=0")
		}, "no runAsGroup"},
		{"locks kube-apiserver out of its configuration", rootless, func(d *draft) { d.stage(plan.Read).APIServer.Files[0].Mode = "0600" }, "cannot read it"},
		{"does not mount the socket", firstEncryption, replacing(server, "mountPath: /var/run/kmsplugin", "mountPath: /mnt"), "nothing mounts its folder"},
		{"drops the gate before the last v1 provider", toV2, replacing(server, "KMSv1=true", "KMSv1=false"), "feature gate KMSv1"},
		{"masks a rule", everything, replacing(config, "secrets", "'*.*'"), "does not start with this configuration"},
		{"lets KMS restart kube-apiserver", onOldRelease, replacing(controlFile, "&exclude=kms-provider-0", ""), "liveness probe"},
		{"edits a ClusterClass's control plane", onClusterAPI, replacing(controlFile, "name: prod", "name: prod, labels: {topology.cluster.x-k8s.io/owned: ''}"), "ClusterClass"},
		{"uses paths that Bottlerocket lacks", onClusterAPI, replacing(controlFile, "cloud-config", "bottlerocket"), "Bottlerocket"},
		{"does not turn kops's configuration on", onKops, replacing(clusterFile, "encryptionConfig: true", "encryptionConfig: false"), "does not give kube-apiserver"},
		{"gives kops a policy without the key", onKops, replacing(clusterFile, `"kms:Decrypt"`, `"kms:DescribeKey"`), "does not grant kms:Decrypt"},
	})
}

// rollout goes by plan.json, so it must do what the folders show.
func TestPlannerWhoseDescriptionIsWrong(t *testing.T) {
	write := func(change func(s *plan.Stage)) func(*draft) { return func(d *draft) { change(d.stage(plan.Write)) } }
	catchAll(t, []mutant{
		{"places another configuration", newKeyV1, func(d *draft) { d.stage(plan.Write).APIServer.Files[0] = d.stage(plan.Forget).APIServer.Files[0] }, "would not make"},
		{"places it elsewhere", newKeyV1, write(func(s *plan.Stage) { s.APIServer.Files[0].Path = "/etc/other.yaml" }), "does not read"},
		{"places no pod", newKeyV1, write(func(s *plan.Stage) { s.Plugin.Files = nil }), "does not put " + pod},
		{"places a second pod", newKeyV1, write(func(s *plan.Stage) { s.Plugin.Files[0].Path = "/etc/kubernetes/manifests/new.yaml" }), "may run either"},
		{"writes into a package", newBinary, write(func(s *plan.Stage) { s.Plugin.Files[0].Path = "/usr/lib/systemd/system/kms.service" }), "its package"},
		{"does not restart the plugin", newBinary, write(func(s *plan.Stage) { s.Plugin.Restart = plan.Unchanged }), "does not restart it"},
		{"does not restart kube-apiserver", newKeyV1, write(func(s *plan.Stage) { s.APIServer.Restart = plan.Unchanged }), "nothing makes kube-apiserver read it"},
		{"counts on a reload that is off", newKeyV1, write(func(s *plan.Stage) { s.APIServer.Restart = plan.ByReload }), "nothing makes kube-apiserver read it"},
		{"makes another edit", firstEncryption, write(func(s *plan.Stage) { s.APIServer.Files[1].Edit.DropKMSv1Gate = true }), "would not edit"},
		{"lists the providers in another order", newKeyV1, write(func(s *plan.Stage) { slices.Reverse(s.Rules[0].Providers) }), "other providers"},
		{"proves under other flags", newKeyV1, write(func(s *plan.Stage) { s.Plugin.Args = append(s.Plugin.Args, "--previous-key="+keyAbroad) }), "differ in the plugin's --previous-key"},
		{"waits for another key id", newKeyV2, write(func(s *plan.Stage) { s.Plugin.KeyID = keyA }), "expects the key id"},
		{"leaves the plugin running", off, func(d *draft) { d.stage(plan.Remove).Plugin.Files = nil }, "does not take it off"},
	})
}
