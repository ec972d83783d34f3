// Package pod runs kmsctl on a node through a short-lived pod, for an operator
// who has only a kubeconfig. The pod is root on the node.
//
// The pod itself only waits. Each command, its input and its output travel by
// pods/exec, so none of them is in the pod's spec or its log.
package pod

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/version"
)

// Flag is the name of the flag that gives the image.
const Flag = "node-image"

// closeTime bounds the deletion of pods, which also go by themselves.
const closeTime = 10 * time.Second

// AddFlag adds --node-image to cmd.
func AddFlag(cmd *cobra.Command, image *string) {
	const usage = "reach the nodes through pods of this `image` of kmsctl; each pod is root on its node"
	cmd.Flags().Func(Flag, usage, func(value string) error {
		if *image = usertext.Tidy(value); *image == "" {
			return errors.New("it is empty; name kmsctl's image, such as registry.example.com/aws-encryption-provider:kmsctl-v1")
		}
		return nil
	})
}

// api is what Pods needs of a cluster.
type api interface {
	Get(ctx context.Context, path string, into runtime.Object) error
	Create(ctx context.Context, path string, object runtime.Object) error
	Delete(ctx context.Context, path string) error
	RESTConfig() *rest.Config
}

// Pods keeps at most one pod on each node. It is safe for concurrent use.
type Pods struct {
	cluster api
	image   string
	note    func(string)
	said    sync.Once

	mu    sync.Mutex
	nodes map[string]*place
}

// A place is a node, and the pod that it has.
type place struct {
	mu       sync.Mutex
	job, pod string
	used     time.Time
	// unended counts the commands that are not known to have ended.
	unended int
}

// New returns Pods of kmsctl's image. note, if set, is given lines for the user.
func New(c *cluster.Cluster, image string, note func(string)) *Pods {
	if note == nil {
		note = func(string) {}
	}
	return &Pods{cluster: c, image: image, note: note, nodes: map[string]*place{}}
}

func (p *Pods) place(node string) *place {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.nodes[node] == nil {
		p.nodes[node] = new(place)
	}
	return p.nodes[node]
}

// Start starts the pods of several nodes at once, and gives the first reason why
// one cannot run. Run starts a pod too, if the node has none.
func (p *Pods) Start(ctx context.Context, nodes ...string) error {
	errs := make([]error, len(nodes))
	var starts sync.WaitGroup
	for i, node := range nodes {
		starts.Go(func() { _, errs[i] = p.running(ctx, node) })
	}
	starts.Wait()
	for i, err := range errs {
		if err != nil {
			return fmt.Errorf("%s: %w", nodes[i], err)
		}
	}
	return nil
}

// Run runs kmsctl with these arguments, as root, with the node's file system,
// network and processes. Any of the streams may be nil. A nil error says that the
// command exited with 0, and that all its output has arrived.
func (p *Pods) Run(ctx context.Context, node string, args []string, stdin io.Reader, stdout, stderr io.Writer) error {
	name, err := p.running(ctx, node)
	if err != nil {
		return err
	}
	at := p.place(node)
	at.count(+1)
	err = p.exec(ctx, name, args, stdin, stdout, stderr)
	if !errors.Is(err, ErrCutOff) {
		at.count(-1)
	}
	return err
}

func (at *place) count(commands int) {
	at.mu.Lock()
	defer at.mu.Unlock()
	at.unended, at.used = at.unended+commands, time.Now()
}

// running returns the name of a pod of this release that runs on the node.
func (p *Pods) running(ctx context.Context, node string) (string, error) {
	at := p.place(node)
	at.mu.Lock()
	defer at.mu.Unlock()
	// A pod that has long been idle might end just as the command starts.
	if at.pod != "" && (at.unended > 0 || time.Since(at.used) < idleLimit/2) {
		if runs, err := p.runs(ctx, at.pod); runs || err != nil {
			return at.pod, err
		}
	}
	p.said.Do(func() { p.note("reaching the nodes through pods of " + p.image + ", which are root there") })
	p.remove(at)
	at.job, at.pod, at.unended = newJobName(), "", 0
	name, err := p.start(ctx, at.job, node)
	if err == nil {
		err = p.checkRelease(ctx, name)
	}
	if err != nil {
		p.remove(at)
		return "", err
	}
	at.pod, at.used = name, time.Now()
	return name, nil
}

func (p *Pods) checkRelease(ctx context.Context, pod string) error {
	var out strings.Builder
	switch err := p.exec(ctx, pod, []string{"--version"}, nil, &out, nil); {
	// Later on, this answer is that of an API server that is still starting.
	case apierrors.IsForbidden(err):
		return fmt.Errorf("the cluster refuses a command in kmsctl's pod (%s); allow pods/exec in %s, or reach the nodes with --exec", err.Error(), namespace)
	case err != nil:
		return err
	}
	if theirs := strings.TrimPrefix(strings.TrimSpace(out.String()), "kmsctl "); !version.Same(theirs, version.String()) {
		return fmt.Errorf("the image %s is of another release: it holds kmsctl %.60q, and this is %q; %s", p.image, theirs, version.String(), fixImage)
	}
	return nil
}

// Close deletes the pods. One whose command may still run is left, and goes by
// itself when that has ended.
func (p *Pods) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	var removals sync.WaitGroup
	for _, at := range p.nodes {
		removals.Go(func() {
			at.mu.Lock()
			defer at.mu.Unlock()
			p.remove(at)
		})
	}
	removals.Wait()
}

func (p *Pods) remove(at *place) {
	if at.job == "" || at.unended > 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTime)
	defer cancel()
	_ = p.cluster.Delete(ctx, jobsPath+"/"+at.job+"?propagationPolicy=Background") // it also goes by itself
	at.job, at.pod = "", ""
}
