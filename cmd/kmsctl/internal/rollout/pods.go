package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/render"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/pod"
)

// podTransport is the Transport of --node-image.
type podTransport struct {
	image string
	api   *Cluster

	mu   sync.Mutex
	pods *pod.Pods
}

func (t *podTransport) connect(ctx context.Context) (*pod.Pods, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pods == nil {
		if err := t.api.Connect(ctx); err != nil {
			return nil, err
		}
		t.pods = pod.New(t.api.Cluster, t.image, t.api.Note)
	}
	return t.pods, nil
}

// Call implements Transport.
func (t *podTransport) Call(ctx context.Context, name string, r node.Request) (node.Answer, error) {
	answer, err := t.call(ctx, name, r)
	if errors.Is(err, pod.ErrCutOff) {
		err = fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return answer, err
}

func (t *podTransport) call(ctx context.Context, name string, r node.Request) (node.Answer, error) {
	packed, err := node.Pack(r)
	if err != nil {
		return node.Answer{}, err
	}
	pods, err := t.connect(ctx)
	if err == nil {
		err = pods.Start(ctx, name)
	}
	if err != nil {
		return node.Answer{}, cmp.Or(errors.Unwrap(err), err) // the caller names the node
	}
	var stderr strings.Builder
	got := listen(ctx, minQuiet, r.Progress, func(ctx context.Context, output io.Writer) error {
		return pods.Run(ctx, name, []string{"rollout", "--" + node.Flag}, strings.NewReader(packed), output, &stderr)
	})
	switch {
	case got.missing == nil:
		return got.answer, nil
	case errors.Is(got.failure, errSilent) || ctx.Err() != nil:
		return got.answer, fmt.Errorf("%w: %w", pod.ErrCutOff, errSilent)
	case got.heard && r.ID != "" && errors.Is(got.failure, pod.ErrCutOff):
		// The stream ends whenever the kube-apiserver that carries it restarts. The job goes on.
		return node.Answer{Running: true}, nil
	case errors.As(got.failure, new(pod.ExitError)):
		return got.answer, fmt.Errorf("%w: %.400s", got.failure, strings.TrimSpace(stderr.String()))
	}
	return got.answer, cmp.Or(got.failure, got.missing)
}

// UsePods has the nodes reached through pods of kmsctl's image, unless a flag has
// said how. That image lies beside the plugin's: the given one, or else the one that runs.
func (o *Options) UsePods(ctx context.Context, pluginImage string) error {
	if o.Transport != nil {
		return nil
	}
	image, err := o.NodeImage(ctx, pluginImage)
	if err == nil {
		o.Transport = &podTransport{image: image, api: &o.api}
	}
	return err
}

// NodeImage returns --node-image, or the image that UsePods would choose.
func (o *Options) NodeImage(ctx context.Context, pluginImage string) (string, error) {
	const fix = "give --node-image, such as registry.example.com/aws-encryption-provider:kmsctl-v1, or --exec"
	if o.nodeImage != "" {
		return o.nodeImage, nil
	}
	if pluginImage == "" {
		c, err := o.Connect(ctx)
		if err != nil {
			return "", err
		}
		running, err := c.Plugins(ctx)
		if err != nil {
			return "", err
		}
		if len(running) == 0 {
			return "", errors.New("no plugin runs as a static pod, so nothing says where kmsctl's image is; for a first encryption give --image, and otherwise " + fix)
		}
		pluginImage = running[0].Image
	}
	image := render.KmsctlImage(pluginImage)
	if image == "" {
		return "", fmt.Errorf("the plugin's image %s has no tag, so nothing says where kmsctl's is; %s", pluginImage, fix)
	}
	return image, nil
}

// Close deletes the pods that have reached the nodes.
func (o *Options) Close() {
	if t, ok := o.Transport.(*podTransport); ok && t.pods != nil {
		t.pods.Close()
	}
}
