// Package deployment reads the files that install a KMS plugin, and works out
// what they put on a control-plane node. Package check judges the result.
package deployment

import (
	"path"
	"strings"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/releases"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/yamlfile"
)

// Node is what runs on one kind of control-plane node. Any part may be missing
// from the files.
type Node struct {
	Kubernetes releases.Version
	APIServer  *APIServer
	Plugins    []*Plugin
	Configs    []*EncryptionConfig // more than one if the files do not say which is in use
	Pods       []*Pod              // every pod, the plugin's and kube-apiserver's included
	Objects    []Object            // policies, RBAC, namespaces and the like

	Installer Installer
	Spec      yamlfile.Node  // of a kops Cluster or a KubeadmControlPlane, or a ClusterConfiguration
	Files     []EmbeddedFile // what the installer writes to the node
	// Companions are kubeadm's other documents in the file of a ClusterConfiguration, less those among Objects.
	Companions []yamlfile.Node
	// Scripts is the text of the commands that the installer runs on the node,
	// which may move a file or change a folder's owner.
	Scripts string
	// Patched is set when patches or files that we do not read may add flags and mounts.
	Patched bool
	// LivenessPatched is set when kubeadm gets the patch that keeps KMS out of kube-apiserver's probes.
	LivenessPatched bool
	// LivenessPatch is the probe's path in that patch, if the document holds it.
	LivenessPatch yamlfile.Node
	// SchemaUnknown is set when the document's apiVersion or kind is wrong.
	SchemaUnknown bool

	Source Source
	root   yamlfile.Node
}

// Installer is what starts kube-apiserver.
type Installer int

// The installers. Under Direct the files hold kube-apiserver's own pod or unit.
const (
	Direct Installer = iota
	Kops
	Kubeadm
	ClusterAPI
)

// Document returns the installer's document.
func (n *Node) Document() yamlfile.Node { return n.root }

// APIVersion returns the apiVersion of the installer's document.
func (n *Node) APIVersion() string { return n.root.Get("apiVersion").Text() }

// File returns the name of the file that the node is known by.
func (n *Node) File() string {
	switch {
	case n.Installer != Direct:
		return n.root.Pos().File
	case n.APIServer != nil:
		return n.APIServer.Pos.File
	case len(n.Configs) > 0:
		return n.Configs[0].Pos().File
	}
	return n.Plugins[0].Pos.File
}

// Source is the file that something was read from.
type Source struct {
	Path   string        // absolute; for an embedded file, its path on the node
	Static bool          // the kubelet reads the file's folder
	File   *EmbeddedFile // set for a file that an installer's document holds

	dir   string   // the folder of the file on disk
	words []string // of its name
}

// Ignored reports whether the kubelet passes over the file for its name.
func (s Source) Ignored() bool { return s.Static && strings.HasPrefix(path.Base(s.Path), ".") }

// OnNode reports whether the file's folder is surely a node's, and not a
// repository's that has the same name.
func (s Source) OnNode() bool { return strings.HasSuffix(path.Dir(s.Path), releases.ManifestsDir) }

// EmbeddedFile is one that an installer's document holds: a kops file asset, or one of Cluster API's files.
type EmbeddedFile struct {
	Path    string
	Entry   yamlfile.Node
	Group   string // the kops instance group that it is limited to, if any
	Content []byte // decoded; nil if it could not be read
}

// Object is a document that has a kind.
type Object struct {
	yamlfile.Node
	Source Source
}

// Kind returns the object's kind.
func (o Object) Kind() string { return o.Get("kind").Text() }

// Name returns the object's name.
func (o Object) Name() string { return o.Get("metadata", "name").Text() }

func (o Object) group() string {
	group, _, versioned := strings.Cut(o.Get("apiVersion").Text(), "/")
	switch {
	case !versioned:
		return ""
	case group == "kops": // its name before 1.15
		return kopsGroup
	}
	return group
}

// ObjectsOf returns the node's objects of one kind.
func (n *Node) ObjectsOf(kind string) []Object {
	var found []Object
	for _, o := range n.Objects {
		if o.Kind() == kind {
			found = append(found, o)
		}
	}
	return found
}
