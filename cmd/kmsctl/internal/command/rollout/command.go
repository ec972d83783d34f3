// Package rollout is kmsctl rollout, which carries out a plan of kmsctl generate --from.
package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/files/nodefs"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/plan"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/rollout/node"
	"github.com/aws-encryption-provider/aws-encryption-provider/cmd/kmsctl/internal/terminal"
	"github.com/aws-encryption-provider/aws-encryption-provider/internal/usertext"
)

const (
	defaultWait = 5 * time.Minute
	// applyWait is the default for an installer, which may replace three machines in turn.
	applyWait = time.Hour
)

type options struct {
	rollout.Rollout
	api                 rollout.Cluster
	exec, apply, kmsctl string
	yes, onNode         bool
	root                string
	output              terminal.Format
}

// Command returns the rollout command.
func Command() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "rollout DIR",
		Short: "Carry out the stages that generate --from has planned",
		Long: `Carry out the plan in DIR, from wherever the cluster is.

With --exec it checks that every node can use the key, takes a backup, and
changes one node at a time. A node that does not come back and read everything
is put back, and the run stops. Each node needs kmsctl.

With --apply an installer changes the nodes, and --exec only checks, backs up
and proves. With neither, it says what to do and stops; run it again after that.
Without --exec the proofs need etcd and the key from this machine.

Between stages it waits for every API server and rewrites objects. Before a
stage drops anything, it opens all of etcd without it. It is safe to kill and to
run again, and never disables or deletes a key.

Exit status: 0 when every server runs the last stage and etcd is proven to fit
it, or a dry run finds nothing wrong; 1 when it stopped on the way; 2 when it
changed nothing because it could not start.`,
		Example: `  kmsctl rollout kms --exec 'ssh {node} sudo sh -s' --nodes cp1,cp2,cp3
  kmsctl rollout kms --exec './ssm.sh {node}' --apply ./apply-stage.sh`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 && !o.onNode {
				return errors.New("name one folder, the --out of 'kmsctl generate TARGET --from PATH'; separate --nodes with commas")
			}
			return nil
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.onNode {
				return node.Serve(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout(), node.Host{Tree: nodefs.Tree(o.root)}.Do)
			}
			if err := o.setUp(cmd, args[0]); err != nil {
				return err
			}
			return o.run(cmd)
		},
	}
	o.api.AddFlags(cmd)
	o.output.AddFlag(cmd)
	f := cmd.Flags()
	f.StringVar(&o.exec, "exec", "", "`command` that runs a script from its standard input, as root, on {node}")
	f.StringSliceVar(&o.Nodes, "nodes", nil, "`names` for {node}, of every node with an API server (default the control plane's Nodes)")
	f.StringVar(&o.kmsctl, "node-kmsctl", "kmsctl", "`path` of kmsctl on the nodes")
	f.StringVar(&o.apply, "apply", "", "shell `command` that has an installer put the folder $STAGE_DIR on every node")
	f.IntVar(&o.Placed, "placed", 0, "say that every node runs this `stage`, where the API cannot show it")
	f.BoolVarP(&o.yes, "yes", "y", false, "ask nothing")
	f.BoolVar(&o.DryRun, "dry-run", false, "show the plan, make the checks, and change nothing")
	f.BoolVar(&o.HaveBackup, "have-backup", false, "say that you have saved etcd and the configuration")
	f.BoolVar(&o.ClearHistory, "clear-history", false, "compact and defragment etcd at the end, which removes old plaintext")
	f.DurationVar(&o.Wait, "wait", 0, "how long a node or an installer may take (default 5m, or 1h with --apply)")
	f.BoolVar(&o.api.AllowChanges, "allow-admission-changes", false, "rewrite objects even if a mutating webhook or policy changes them")
	o.api.AddQuotaFlag(cmd)
	f.StringSliceVar(&o.Etcd.Endpoints, "etcd-endpoints", nil, "`URLs` of etcd, from where the proof is made (default kube-apiserver's)")
	f.StringVar(&o.Etcd.CAFile, "etcd-cacert", "", "`file` there of etcd's CA")
	f.StringVar(&o.Etcd.CertFile, "etcd-cert", "", "`file` there of the client certificate")
	f.StringVar(&o.Etcd.KeyFile, "etcd-key", "", "`file` there of its key")
	f.StringVar(&o.EtcdPrefix, "etcd-prefix", "", "kube-apiserver's `prefix` in etcd")
	f.BoolVar(&o.onNode, node.Flag, false, "answer one request of a rollout")
	f.StringVar(&o.root, "root", "/", "the folder that holds this node's file system")
	cobra.CheckErr(errors.Join(f.MarkHidden(node.Flag), f.MarkHidden("root")))
	return cmd
}

func (o *options) setUp(cmd *cobra.Command, dir string) (err error) {
	if o.Plan, err = plan.Load(dir); err != nil {
		return err
	}
	given := cmd.Flags().Changed
	o.Nodes = usertext.TidyList(o.Nodes)
	switch distinct := slices.Compact(slices.Sorted(slices.Values(o.Nodes))); {
	case given("nodes") && len(o.Nodes) == 0, given("apply") && o.apply == "":
		return errors.New("--nodes or --apply is empty; give a value, or leave the flag out")
	case given("nodes") && !given("exec"):
		return errors.New("--nodes goes with --exec, such as --exec 'ssh {node} sudo sh -s'")
	case len(distinct) < len(o.Nodes):
		return errors.New("--nodes names a node twice; name each once")
	case given("wait") && o.Wait <= 0:
		return errors.New("--wait must be more than 0, such as 10m")
	case o.Placed < 0 || o.Placed >= len(o.Plan.Stages):
		return fmt.Errorf("--placed: the plan has %s", terminal.Plural(len(o.Plan.Stages)-1, "stage"))
	}
	if given("exec") {
		command, err := rollout.NewExec(o.exec, o.kmsctl)
		if err != nil {
			return err
		}
		if !command.NamesNode() && len(o.Nodes) > 1 {
			return errors.New("--exec has no {node}, so it would reach the same machine for each of --nodes")
		}
		o.Call = command.Call
	}
	if o.apply != "" {
		o.Apply = func(ctx context.Context, stage int) error { return o.applyStage(ctx, dir, stage, cmd.ErrOrStderr()) }
	}
	if !given("wait") {
		if o.Wait = defaultWait; o.Apply != nil {
			o.Wait = applyWait
		}
	}
	o.Local = node.Host{Tree: nodefs.Tree(o.root), PlanDir: dir}.Do
	// A server that is down, and on none of the nodes, would come back unable to read.
	o.api.MissStopped = o.PlacesFiles()
	o.api.Wait, o.api.RetryFor, o.API = o.Wait, min(o.Wait, defaultWait), &o.api
	return nil
}

func (o *options) applyStage(ctx context.Context, dir string, stage int, out io.Writer) error {
	folder, err := filepath.Abs(filepath.Join(dir, o.Plan.Stages[stage].Dir))
	if err != nil {
		return err
	}
	command := exec.CommandContext(ctx, "sh", "-c", o.apply)
	command.Env = append(os.Environ(), "STAGE_DIR="+folder, "STAGE="+strconv.Itoa(stage))
	command.Stdout, command.Stderr = out, out
	// An installer that is killed outright may leave its own lock behind.
	command.Cancel, command.WaitDelay = func() error { return command.Process.Signal(os.Interrupt) }, time.Minute
	return command.Run()
}

func (o *options) run(cmd *cobra.Command) error {
	user := newDialogue(cmd, o.yes)
	o.Note, o.Warn, o.Confirm, o.Offer = user.note, user.warn, user.confirm, user.offer
	o.api.Note, o.api.Warn = user.note, user.warn
	fmt.Fprint(cmd.ErrOrStderr(), describePlan(o.Plan))

	report, err := o.Run(cmd.Context())
	if printErr := o.output.Print(cmd.OutOrStdout(), report, func() string { return describeEnd(o.Plan, report) }); printErr != nil {
		return errors.Join(err, printErr)
	}
	if err != nil && report.Began {
		return terminal.FailedError{Message: err.Error()}
	}
	return err
}
