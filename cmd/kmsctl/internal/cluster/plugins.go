package cluster

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/aws-encryption-provider/aws-encryption-provider/internal/config"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/keyid"
	"github.com/aws-encryption-provider/aws-encryption-provider/pkg/ciphertext"
)

// staticPods leaves out the pods of DaemonSets and Deployments, and kube-proxy,
// of which a large cluster has thousands.
const staticPods = "!controller-revision-hash,!pod-template-hash,k8s-app!=kube-proxy"

// keyIDAnnotation may name a plugin's key id on its pod. Like any guess, it
// counts only if a server reports its hash.
const keyIDAnnotation = "aws-encryption-provider/key-id"

// A PluginPod is a KMS plugin as its mirror pod shows it.
type PluginPod struct {
	Pod   string   `json:"pod"`
	Node  string   `json:"node"`
	Image string   `json:"image"`
	Flags []string `json:"flags"`
	// Annotations are the pod's.
	Annotations map[string]string `json:"-"`

	hostIP string
	config config.Config // as far as the flags could be read
}

// Plugins returns the plugins that run as static pods in kube-system.
func (c *Cluster) Plugins(ctx context.Context) ([]PluginPod, error) {
	var pods corev1.PodList
	if err := c.api.once(ctx, get("/api/v1/namespaces/"+systemNamespace+"/pods?labelSelector="+url.QueryEscape(staticPods), &pods)); err != nil {
		return nil, fmt.Errorf("list the pods in %s: %w", systemNamespace, err)
	}
	var plugins []PluginPod
	for _, pod := range pods.Items {
		for _, container := range pod.Spec.Containers {
			// Whatever its image is called, the plugin is known by its flags.
			argv := slices.Concat(container.Command, container.Args)
			first := slices.IndexFunc(argv, func(word string) bool { return strings.HasPrefix(word, "--") })
			if first < 0 {
				continue
			}
			p := PluginPod{Pod: pod.Name, Node: pod.Spec.NodeName, Image: container.Image, Flags: hideExternalID(argv[first:]), hostIP: pod.Status.HostIP}
			p.Annotations = pod.Annotations
			p.config, _ = config.Parse(p.Flags) // any pod may come here, and a plugin of a later release
			if keys := p.config.Keys; len(keys) > 0 && keys[0].Name.String() != "" || strings.Contains(argv[0]+" "+p.Image, "aws-encryption-provider") && !strings.Contains(p.Image, "kmsctl") {
				plugins = append(plugins, p)
			}
		}
	}
	return plugins, nil
}

// hideExternalID keeps the one flag that may be a secret out of a report.
func hideExternalID(flags []string) []string {
	const flag, hidden = "--role-external-id", "(hidden)"
	for i, word := range flags {
		if strings.HasPrefix(word, flag+"=") {
			flags[i] = flag + "=" + hidden
		} else if i > 0 && flags[i-1] == flag {
			flags[i] = hidden
		}
	}
	return flags
}

// PreviousContextCure moves objects off a previous encryption context.
const PreviousContextCure = "A change of context leaves the key id as it was, so no object counts as stale. " +
	"On every node keep the previous context, give the plugin a new --key-id-suffix (on KMS v1, put a provider with a new name first), and restart it. " +
	"Then run 'kmsctl migrate --require-key-id NEW_ID --wait 3m' (on v1, without those flags). " +
	"Remove the previous context only after 'kmsctl inspect --encryption-context NEW --require-key KEY' passes"

// WithPreviousContext names the pods of the plugins that read under more than the
// context that they write with.
func WithPreviousContext(plugins []PluginPod) []string {
	var pods []string
	for _, p := range plugins {
		if p.config.HasPreviousContext() {
			pods = append(pods, "the pod "+p.Pod)
		}
	}
	return pods
}

// unknownMarks returns the marks that the plugin adds to the ids of a key, and
// whose values its flags do not give.
func (p PluginPod) unknownMarks(key string) []string {
	cfg := p.config
	if !slices.ContainsFunc(cfg.Keys, func(k config.Key) bool { return k.Name.String() == key }) {
		return nil
	}
	var marks []string
	for mark, added := range map[string]bool{"kek": cfg.KEKFile != "", "recovery": cfg.RecoveryRecipientsFile != "", "material": cfg.TrackKeyMaterial} {
		if added {
			marks = append(marks, mark+"=...")
		}
	}
	slices.Sort(marks)
	return marks
}

// KeyIDs returns the key ids that the pod alone would give. They are guesses, to
// be compared with a hash: an alias, a file or the key's material changes the id.
func (p PluginPod) KeyIDs() []string {
	cfg, ids := p.config, []string{p.Annotations[keyIDAnnotation]}
	for _, key := range cfg.Keys {
		if name := key.Name.String(); name != "" {
			ids = append(ids, keyid.Parts{Key: name, Envelope: cfg.Format == ciphertext.Envelope, Suffix: cfg.KeyIDSuffix}.String())
		}
	}
	return ids
}

// Serves reports whether the plugin is known to be on the node of a server.
func (p PluginPod) Serves(server *Server) bool {
	address, err := url.Parse(server.Address)
	if err != nil {
		return false
	}
	return address.Hostname() == p.hostIP || address.Hostname() == p.Node || sameHost(server.hostname, p.Node)
}
