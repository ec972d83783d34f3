package pod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/cluster"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
)

// OneNode sends a command to a control-plane node, for work that any of them can do.
type OneNode struct {
	Image string // empty if the command is to run here

	node    string
	cluster cluster.Options
	flags   *pflag.FlagSet
}

// oneNodeFlags mean something only beside --node-image.
var oneNodeFlags = []string{"node", "kubeconfig", "context"}

// AddFlags gives cmd --node-image, and the flags that choose the cluster and the node.
func (o *OneNode) AddFlags(cmd *cobra.Command) {
	o.flags = cmd.Flags()
	AddFlag(cmd, &o.Image)
	o.flags.StringVar(&o.node, "node", "", "with --node-image, the Node's `name` (default: the first of the control plane that starts a pod)")
	o.cluster.AddFlags(cmd)
	cobra.CheckErr(o.flags.MarkHidden("servers")) // no server is asked on its own
}

// Check refuses a flag that names a cluster which the command would not then read.
func (o *OneNode) Check() error {
	if i := slices.IndexFunc(oneNodeFlags, o.flags.Changed); i >= 0 && o.Image == "" {
		return fmt.Errorf("--%s goes with --%s IMAGE; without that, this reads the machine that it runs on", oneNodeFlags[i], Flag)
	}
	return nil
}

// Arguments returns the flags that were given, less those of OneNode and the named ones.
func (o *OneNode) Arguments(except ...string) []string {
	var args []string
	o.flags.Visit(func(f *pflag.Flag) {
		if slices.Contains(slices.Concat(except, oneNodeFlags, []string{Flag, "servers"}), f.Name) {
			return
		}
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			args = append(args, "--"+f.Name+"="+value)
		}
	})
	return args
}

// Run runs kmsctl on the node. If that exits with 1, so does the error.
func (o *OneNode) Run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	note := func(line string) { fmt.Fprintln(stderr, terminal.Printable(line)) }
	o.cluster.Note = note
	c, err := cluster.Connect(ctx, o.cluster)
	if err != nil {
		return err
	}
	pods := New(c, o.Image, note)
	defer pods.Close()
	node, err := o.start(ctx, c, pods)
	if err != nil {
		return err
	}
	note("Running on the node " + node + ".")
	err = pods.Run(ctx, node, args, nil, stdout, stderr)
	if exit, exited := errors.AsType[ExitError](err); exited && exit.Code == terminal.ExitFailed {
		return terminal.FailedError{} // it has said why
	} else if err != nil {
		return fmt.Errorf("on %s: %w", node, err)
	}
	return nil
}

func (o *OneNode) start(ctx context.Context, c *cluster.Cluster, pods *Pods) (node string, err error) {
	nodes := []string{o.node}
	if o.node == "" {
		if nodes, err = c.ControlPlane(ctx); err != nil {
			return "", err
		}
	}
	var first error
	for _, node := range nodes {
		if err = pods.Start(ctx, node); err == nil || ctx.Err() != nil {
			return node, err
		}
		first = cmp.Or(first, err)
	}
	return "", cmp.Or(first, fmt.Errorf("no Node has the label %s; name one with --node", cluster.ControlPlaneLabels[0]))
}
