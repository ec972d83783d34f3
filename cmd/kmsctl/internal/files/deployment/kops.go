package deployment

import (
	"cmp"
	"encoding/base64"
	"path"
	"slices"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/check/finding"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

const kopsGroup = "kops.k8s.io"

func readKopsCluster(o Object) *Node {
	node := &Node{Installer: Kops, Spec: o.Get("spec"), Source: o.Source, root: o.Node}
	// The version may also be the URL of a build.
	node.Kubernetes, _ = releases.ParseVersion(path.Base(node.Spec.Get("kubernetesVersion").Text()))
	return node
}

// finishKops needs the versions, and the instance groups beside the cluster.
func (l *loader) finishKops(node *Node) parts {
	kops := cmp.Or(l.options.Kops, node.Kubernetes)
	spec := node.Spec.Get("kubeAPIServer")
	server := &APIServer{Process: &Process{Pos: node.Spec.Get("encryptionConfig").Pos(), User: rootUser}}
	node.APIServer = server

	server.Mounts = sameOnHost(releases.KopsMount(kops), "/etc/ssl", "/etc/pki/tls", "/etc/pki/ca-trust")
	for _, field := range []string{"auditLogPath", "auditPolicyFile"} {
		if file := spec.Get(field).Text(); path.IsAbs(file) {
			server.Mounts = append(server.Mounts, sameOnHost(path.Dir(file))...)
		}
	}
	if kops.Before(releases.KopsNarrowMount) {
		server.AfterUpgrade = server.Mounts.narrowedByKops()
	}

	own, experimental := spec.Get("encryptionProviderConfig"), spec.Get("experimentalEncryptionProviderConfig")
	server.addFlag("experimental-encryption-provider-config", experimental.Text(), experimental)
	if managed := node.Spec.Get("encryptionConfig"); managed.True() {
		server.addFlag("encryption-provider-config", releases.KopsEncryptionConfig(releases.KopsNarrowMount), managed)
	} else {
		server.addFlag("encryption-provider-config", own.Text(), own)
	}
	for _, gate := range spec.Get("featureGates").Fields() {
		server.addFlag("feature-gates", gate.Name+"="+gate.Value.Text(), gate.Value)
	}
	for _, field := range []string{"admissionControl", "enableAdmissionPlugins", "appendAdmissionPlugins"} {
		server.addFlag("enable-admission-plugins", strings.Join(spec.Get(field).Texts(), ","), spec.Get(field))
	}
	server.addFlag("etcd-servers", strings.Join(spec.Get("etcdServers").Texts(), ","), spec.Get("etcdServers"))
	server.addFlag("secure-port", spec.Get("securePort").Text(), spec.Get("securePort"))

	// A dump of several clusters holds the instance groups of them all.
	name := node.root.Get("metadata", "name").Text()
	node.Objects = slices.DeleteFunc(node.Objects, func(o Object) bool {
		return o.Kind() == "InstanceGroup" && cmp.Or(o.Get("metadata", "labels", kopsGroup+"/cluster").Text(), name) != name
	})
	var embedded parts
	for _, group := range node.ObjectsOf("InstanceGroup") {
		l.followed[group.Node] = true
		l.readKopsAssets(node, group.Get("spec"), group.Name(), group.Source, &embedded)
	}
	l.readKopsAssets(node, node.Spec, "", node.Source, &embedded)
	return embedded
}

// KopsAssetPath returns where kops puts a file asset.
func KopsAssetPath(asset yamlfile.Node) string {
	return path.Clean(cmp.Or(asset.Get("path").Text(), "/srv/kubernetes/assets/"+asset.Get("name").Text()))
}

func (l *loader) readKopsAssets(node *Node, spec yamlfile.Node, group string, in Source, into *parts) {
	for _, hook := range spec.Get("hooks").Items() {
		node.Scripts += hook.Get("manifest").Text() + " " + strings.Join(hook.Get("execContainer", "command").Texts(), " ") + "\n"
	}
	for _, asset := range spec.Get("fileAssets").Items() {
		file := EmbeddedFile{Path: KopsAssetPath(asset), Entry: asset, Group: group}
		content := asset.Get("content")
		data := []byte(content.Text())
		if asset.Get("isBase64").True() {
			text := strings.TrimSpace(content.Text())
			var err error
			if data, err = base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "=")); err != nil {
				l.report.Add(finding.UnknownField, finding.Error, content.Pos(), "the content of "+file.Path+" is not base64",
					"encode it with: base64 -w0 FILE | tr -d =")
			} else if strings.HasSuffix(text, "=") {
				l.report.Add(finding.UnknownField, finding.Error, content.Pos(),
					"the content of "+file.Path+" is padded base64, which kops fails to decode on the node", "remove the = signs from its end")
			}
		}
		l.readEmbedded(node, file, content, data, in, into)
	}
}

func (ms Mounts) has(dir string) bool {
	return slices.ContainsFunc(ms, func(m Mount) bool { return m.Path == dir })
}

// narrowedByKops returns the mounts as they are from releases.KopsNarrowMount on.
func (ms Mounts) narrowedByKops() Mounts {
	wide := releases.KopsMount(releases.Version{})
	kept := slices.DeleteFunc(slices.Clone(ms), func(m Mount) bool { return m.Path == wide })
	return append(kept, sameOnHost(releases.KopsMount(releases.KopsNarrowMount))...)
}
