package configure

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"mvdan.cc/sh/v3/syntax"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
)

const (
	// kops labels its Nodes, and Cluster API annotates them.
	kopsPrefix       = "kops.k8s.io/"
	clusterAPIPrefix = "cluster.x-k8s.io/"

	management = `kubectl --context "${MANAGEMENT_CONTEXT:?}"`
)

// An Installer owns the control plane's nodes, and would undo an edit of them.
type Installer struct {
	Name string
	// Prepare is what the user must do first, if anything.
	Prepare string

	target string // of kmsctl generate
	get    string // prints the files to plan from
	apply  string // in a stage's folder
}

// FindInstaller returns the installer that owns any control-plane node, or nil.
func FindInstaller(ctx context.Context, c *cluster.Cluster) (*Installer, error) {
	names, err := c.ControlPlane(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		var n corev1.Node
		if err := c.Get(ctx, "/api/v1/nodes/"+url.PathEscape(name), &n); err != nil {
			return nil, err
		}
		if n.Annotations[clusterAPIPrefix+"machine"] != "" {
			return clusterAPI(n.Annotations), nil
		}
		for label := range n.Labels {
			if strings.HasPrefix(label, kopsPrefix) {
				var pods corev1.PodList
				err := c.Get(ctx, "/api/v1/namespaces/kube-system/pods?fieldSelector="+url.QueryEscape("spec.nodeName="+name), &pods)
				return kops(pods.Items), err
			}
		}
	}
	return nil, nil
}

func clusterAPI(annotations map[string]string) *Installer {
	i := &Installer{
		Name: "Cluster API", Prepare: "Export MANAGEMENT_CONTEXT as the management cluster's context.",
		target: "cluster-api", apply: management + " apply -f control-plane.yaml",
	}
	which := word(annotations[clusterAPIPrefix+"owner-name"])
	if annotations[clusterAPIPrefix+"owner-kind"] != "KubeadmControlPlane" {
		which = word("--selector=" + clusterAPIPrefix + "cluster-name=" + annotations[clusterAPIPrefix+"cluster-name"])
	}
	i.get = fmt.Sprintf("%s --namespace %s get kubeadmcontrolplane %s -o yaml", management, word(annotations[clusterAPIPrefix+"cluster-namespace"]), which)
	return i
}

// kops reads the mirror pods of a node. kops gives kube-controller-manager the cluster's name.
func kops(pods []corev1.Pod) *Installer {
	i := &Installer{Name: "kops", target: "kops"}
	name, found := flagOf(pods, "kube-controller-manager", "--cluster-name=")
	if name = "--name " + word(name); !found {
		name, i.Prepare = `--name "${CLUSTER:?}"`, "Export CLUSTER as the cluster's name in kops."
	}
	i.get = "kops get cluster " + name + " -o yaml"
	if _, encrypts := flagOf(pods, "kube-apiserver", "--encryption-provider-config="); encrypts {
		i.get = fmt.Sprintf("{ %s && echo --- && kops get secrets %s encryptionconfig -o plaintext; }", i.get, name)
	}
	i.apply = fmt.Sprintf("kops replace %[1]s -f cluster.yaml && kops create secret encryptionconfig %[1]s --force -f encryption-config.yaml && "+
		"kops update cluster %[1]s --yes && kops rolling-update cluster %[1]s --yes", name)
	return i
}

func flagOf(pods []corev1.Pod, container, prefix string) (value string, found bool) {
	for _, pod := range pods {
		for _, c := range pod.Spec.Containers {
			for _, arg := range slices.Concat(c.Command, c.Args) {
				if value, found := strings.CutPrefix(arg, prefix); found && c.Name == container {
					return value, true
				}
			}
		}
	}
	return "", false
}

// Commands returns the two that make the change: one plans with the wanted flags,
// and one has the installer apply each stage. clusterFlags is text for a shell.
func (i *Installer) Commands(wanted []string, clusterFlags, nodeImage string) string {
	flags := ""
	for _, flag := range wanted {
		flags += " " + word(flag)
	}
	image := `"${KMSCTL_IMAGE:?}"`
	if nodeImage != "" {
		image = word(nodeImage)
	}
	return fmt.Sprintf("%s |\n  kmsctl generate %s --from - --out plan%s\nkmsctl rollout plan%s --node-image %s \\\n  --apply %s\n",
		i.get, i.target, flags, clusterFlags, image, word(`cd "$STAGE_DIR" && `+i.apply))
}

// word keeps text as one word of a shell.
func word(text string) string {
	quoted, _ := syntax.Quote(strings.ReplaceAll(text, "\x00", ""), syntax.LangBash) // only that byte cannot be quoted
	return quoted
}
