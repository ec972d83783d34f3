package check

import (
	"encoding/base64"
	"strings"
	"testing"
)

// encodeSecret moves the hosted fixture's configuration from stringData to data.
func encodeSecret(_ testing.TB, set files) {
	head, config, _ := strings.Cut(set["secret.yaml"], "stringData:\n  providers.yaml: |\n")
	set["secret.yaml"] = head + "data:\n  providers.yaml: " + base64.StdEncoding.EncodeToString([]byte(config)) + "\n"
}

func TestControlPlaneInAWorkload(t *testing.T) {
	const volume = "secret: {secretName: providers}"
	wrongSocket := swap("/run/earlier.sock", "/run/other.sock")
	mismatch := want("error socket-mismatch @ name: earlier, endpoint")
	asConfigMap := edits(swap("kind: Secret", "kind: ConfigMap"), swap("stringData", "data"))
	play(t, []scenario{
		{"a Secret", "hosted", edits(wrongSocket), "", mismatch, "set endpoint: unix:///sockets/other.sock"},
		{"a Secret in base64", "hosted", edits(wrongSocket, encodeSecret), "", want("error socket-mismatch @ providers.yaml"), ""},
		{"a ConfigMap", "hosted", append(asConfigMap, wrongSocket, swap(volume, "configMap: {name: providers}")), "", mismatch, ""},
		{"a projected volume that renames the key", "hosted", edits(wrongSocket, swap("/etc/providers/providers.yaml", "/etc/providers/a/b.yaml"),
			swap(volume, "projected: {sources: [{configMap: {name: ca}}, {secret: {name: providers, items: [{key: providers.yaml, path: a/b.yaml}]}}]}")), "", mismatch, ""},
		{"a subPath", "hosted", edits(wrongSocket, swap("mountPath: /etc/providers}", "mountPath: /etc/providers/providers.yaml, subPath: providers.yaml}")), "", mismatch, ""},
		{"another tenant's Secret of that name", "hosted", edits(clone("secret.yaml", "green.yaml", "blue", "green", "earlier.sock", "other.sock")), "",
			want("warning not-checked @ providers.yaml"), ""},
		{"no Secret", "hosted", edits(remove("secret.yaml")), "", nil, "the Secret providers, which holds the EncryptionConfiguration, is not among the files"},
		{"another key", "hosted", edits(swap("  providers.yaml: |", "  config.yaml: |")), "",
			want("error socket-not-mounted @ encryption-provider-config", "warning not-checked @ config.yaml"), "has no file providers.yaml"},
		{"text where base64 belongs", "hosted", edits(swap("stringData", "data")), "", want("error unknown-field @ providers.yaml"), "stringData"},
		{"something else under the key", "hosted", edits(put("secret.yaml", "kind: Secret\nmetadata: {name: providers}\nstringData: {providers.yaml: 'a: b'}\n")), "",
			want("error config-refused @ providers.yaml"), ""},
		{"a gate that a file of flags may set", "hosted", edits(swap("apiVersion: v2, name: earlier", "name: earlier"), serverFlag("--openshift-config=/flags.json")), "",
			want("warning kms-v1-disabled @ name: earlier"), ""},

		{"sidecars on one socket", "hosted", edits(swap("/run/earlier.sock", "/run/current.sock")), "",
			want("error socket-mismatch @ --listen", "error socket-mismatch @ name: earlier, endpoint"), "current and earlier both listen"},
		{"sidecars on one port", "hosted", edits(swap(":8081", ":8080")), "", want("error port-clash @ :8080", "error port-clash @ :8080"), ""},
		{"a sidecar that may take the other's port", "hosted", edits(swap("            - --health-port=:8081\n", "")), "", want("warning port-clash @ args"), "if it starts first"},
		{"a sidecar with another volume", "hosted", edits(swap("{name: sockets, mountPath: /run} # shared", "{name: own, mountPath: /run}"),
			swap("      volumes:\n", "      volumes:\n        - {name: own, emptyDir: {}}\n")), "", mismatch, "the volume own"},
		{"a sidecar of another user", "hosted", edits(after("- name: earlier", "  securityContext: {runAsUser: 1002}")), "", want("error socket-permission @ args"), ""},
		{"a user that admission may give", "hosted", edits(swap("runAsUser: 1001", "runAsNonRoot: true")), "", want("warning socket-permission @ runAsNonRoot"), "admission"},
	})
}

func TestEncryptionIsKnownByContent(t *testing.T) {
	var scenarios []scenario
	add := func(content string, findings ...string) {
		beside := func(_ testing.TB, set files) { set["plugin.yaml"] += "---\n" + content + "\n" }
		scenarios = append(scenarios,
			scenario{content, "kubeadm", edits(put("other.yaml", content)), "", findings, ""},
			scenario{content + " beside the plugin", "kubeadm", edits(beside), "", findings, ""})
	}
	for _, content := range []string{
		"{kind: Anything, config: {rules: [{providers: [{identity: {}}]}]}}",
		"{kind: Cluster, spec: {etcdEncryption: [{resources: [configmaps]}]}}",
		"{kind: HostedCluster, spec: {secretEncryption: {type: kms}}}",
		"{kind: APIServer, spec: {encryption: {type: aescbc}}}",
		"{kind: ControlPlane, spec: {encryptionConfig: {resources: [secrets]}}}",
		"{kind: EtcdEncryptionSettings}",
		"{kind: StatefulSet, spec: {template: {spec: {containers: [{args: [--kube-apiserver-arg=encryption-provider-config=/e]}]}}}}",
		"{kind: Secret, data: {a: " + base64.StdEncoding.EncodeToString([]byte("kind: EncryptionConfiguration\n")) + "}}",
	} {
		add(content, "warning not-checked @ kind")
	}
	for _, content := range []string{
		"{kind: StorageClass, parameters: {encrypted: 'true', kmsKeyId: a}}",
		"{kind: Machine, spec: {rootVolumeEncryption: true}}",
		"{kind: Bucket, spec: {serverSideEncryptionConfiguration: {rules: [{sseAlgorithm: 'aws:kms'}]}}}",
		"{kind: SealedSecret, spec: {encryptedData: {secrets: a}}}",
		"{kind: Dashboards, providers: [{name: default}]}",
		"{kind: CustomResourceDefinition, spec: {schema: {openAPIV3Schema: {properties: {etcdEncryption: {type: array}}}}}}",
		"{kind: Service, metadata: {annotations: {example.org/secret-encryption: 'on'}}}",
	} {
		add(content)
	}
	play(t, scenarios)
}

func TestAliasWithReplicas(t *testing.T) {
	const mrk = "mrk-0987dcba09fe87dc65baab0987654321"
	alias := func(flags ...string) []edit {
		return edits(swap(keyFlag, "--key=alias/k8s"), flag(append(flags, "--region=us-east-2")...))
	}
	const replicas = "--replica-regions=us-west-2"
	warned := want("warning alias-failover @ alias/k8s")
	play(t, []scenario{
		{"nothing vouches for the key", "kubeadm", alias(replicas), "", warned, "add --allowed-keys"},
		{"a replica's ARN", "kubeadm", alias(replicas, "--allowed-keys=arn:aws:kms:us-west-2:444455556666:key/"+mrk), "", warned, ""},
		{"the ARN at home", "kubeadm", alias(replicas, "--allowed-keys=arn:aws:kms:us-east-2:444455556666:key/"+mrk), "", nil, ""},
		{"the key's id", "kubeadm", alias(replicas, "--allowed-keys="+mrk), "", nil, ""},
		{"no replicas", "kubeadm", alias(), "", nil, ""},
		{"no alias", "kubeadm", edits(swap("0987dcba-09fe-87dc-65ba-ab0987654321", mrk), flag(replicas)), "", nil, ""},
	})
}
