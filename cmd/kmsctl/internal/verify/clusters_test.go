package verify_test

import (
	"fmt"
	"maps"
	"strings"
)

// These are the clusters that the tests plan from.

const (
	keyA      = "arn:aws:kms:eu-west-1:111122223333:key/aaaaaaaa-12ab-34cd-56ef-1234567890ab"
	keyB      = "arn:aws:kms:eu-west-1:111122223333:key/bbbbbbbb-12ab-34cd-56ef-1234567890ab"
	keyC      = "arn:aws:kms:eu-west-1:111122223333:key/cccccccc-12ab-34cd-56ef-1234567890ab"
	keyAbroad = "arn:aws:kms:us-east-1:111122223333:key/dddddddd-12ab-34cd-56ef-1234567890ab"
	multiA    = "arn:aws:kms:eu-west-1:111122223333:key/mrk-aaaaaaaa12ab34cd56ef1234567890ab"
	multiB    = "arn:aws:kms:eu-west-1:111122223333:key/mrk-bbbbbbbb12ab34cd56ef1234567890ab"
	multiC    = "arn:aws:kms:eu-west-1:111122223333:key/mrk-cccccccc12ab34cd56ef1234567890ab"
	role      = "arn:aws:iam::111122223333:role/kms"
	oldImage  = "example.org/aws-encryption-provider:1"
	newImage  = "example.org/aws-encryption-provider:2"
	localKey  = "dGhpcyBpcyBhIGxvY2FsL2tleSsgb2YgMzIgYnl0ZXM="
	identity  = "{identity: {}}"
	aescbc    = "{aescbc: {keys: [{name: first, secret: " + localKey + "}]}}"

	serverFile = "etc/kubernetes/manifests/kube-apiserver.yaml"
	pluginFile = "etc/kubernetes/manifests/kms.yaml"
	configFile = "etc/kubernetes/kms/providers.yaml"
)

// cluster is today's files, by path.
type cluster map[string]string

func (c cluster) replacing(file, old, replacement string) cluster {
	c = maps.Clone(c)
	c[file] = strings.Replace(c[file], old, replacement, 1)
	return c
}

func kms(version, name, socket string) string {
	return fmt.Sprintf("{kms: {apiVersion: %s, name: %s, endpoint: 'unix:///run/kms/%s.sock', timeout: 5s}}", version, name, socket)
}

func rule(resources string, providers ...string) string {
	return fmt.Sprintf("- resources: [%s]\n  providers: [%s]\n", resources, strings.Join(providers, ", "))
}

func configuration(rules string) string {
	return "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n" + rules
}

const serverPod = `apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: kube-apiserver
    image: example.org/kube-apiserver:v1.34.3
    command:
    - kube-apiserver
    - --feature-gates=KMSv1=true
`

const serverMounts = `    - --encryption-provider-config=/etc/kubernetes/kms/providers.yaml
    volumeMounts: [{name: config, mountPath: /etc/kubernetes/kms}, {name: sockets, mountPath: /run/kms}]
  volumes: [{name: config, hostPath: {path: /etc/kubernetes/kms}}, {name: sockets, hostPath: {path: /run/kms}}]
`

func pluginPod(flags ...string) string {
	return `apiVersion: v1
kind: Pod
metadata: {name: kms, namespace: kube-system}
spec:
  hostNetwork: true
  priorityClassName: system-node-critical
  containers:
  - name: plugin
    image: ` + oldImage + `
    command:
    - /aws-encryption-provider
    - --health-port=:8083
    - --cache-size=5
    - ` + strings.Join(flags, "\n    - ") + `
    livenessProbe: {httpGet: {path: /livez, port: 8083}}
    volumeMounts: [{name: sockets, mountPath: /run/kms}]
  volumes: [{name: sockets, hostPath: {path: /run/kms, type: DirectoryOrCreate}}]
`
}

var unencrypted = cluster{serverFile: serverPod}

func withRules(rules string) cluster {
	return cluster{serverFile: serverPod + serverMounts, configFile: configuration(rules)}
}

func withPlugin(rules string, flags ...string) cluster {
	c := withRules(rules)
	c[pluginFile] = pluginPod(flags...)
	return c
}

func oneSocket(version string, flags ...string) cluster {
	return withPlugin(rule("secrets", kms(version, "old", "a")), append(flags, "--key="+keyA, "--listen=/run/kms/a.sock")...)
}

func twoSockets(version, first, second string, flags ...string) cluster {
	return withPlugin(rule("secrets", kms(version, "old", "a"))+rule("configmaps", kms(version, "second", "b")),
		append(flags, "--key="+first, "--key="+second, "--listen=/run/kms/a.sock", "--listen=/run/kms/b.sock")...)
}

var services = cluster{
	"etc/systemd/system/kube-apiserver.service": "[Service]\nUser=kube\nGroup=kube\nExecStart=/usr/bin/kube-apiserver --encryption-provider-config=/" + configFile + "\n",
	"etc/systemd/system/kms.service": "[Service]\nType=notify\nRestart=always\n" +
		"ExecStart=/opt/aws-encryption-provider --key=" + keyA + " --listen=/run/kms/a.sock --socket-group=kube\n",
	configFile: configuration(rule("secrets", kms("v2", "old", "a"))),
}

var kops = cluster{"cluster.yaml": `apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: prod.example.org}
spec:
  kubernetesVersion: 1.34.3
  networkCIDR: 10.0.0.0/16
`}

func controlPlane(release string) cluster {
	return cluster{"cluster.yaml": `apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlane
metadata: {name: prod}
spec:
  version: ` + release + `
  replicas: 3
  kubeadmConfigSpec:
    format: cloud-config
    files:
    - {path: /etc/motd, content: welcome}
`}
}
